// Single sign-on: the way to the provider and back. The tab keeps what shows that the return is its own.

import { keepTokens, post } from './api.js';

const stored = 'trefoil-sign-on';

const here = () => location.origin + location.pathname;

export async function depart() {
  const { url, state, verifier } = await post(['sign-on'], { redirect_uri: here() });
  sessionStorage.setItem(stored, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

// arrive trades the provider's answer for a login, if the address has one.
export async function arrive() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has('state')) return;
  const { state, verifier, page = '' } = JSON.parse(sessionStorage.getItem(stored)) ?? {};
  sessionStorage.removeItem(stored);
  history.replaceState(null, '', here() + page);
  if (answer.get('state') !== state) throw new Error('This sign-on was not begun in this tab. Try again.');
  if (!answer.get('code')) throw new Error(`The provider refused the sign-on: ${answer.get('error_description') ?? answer.get('error')}`);
  keepTokens(await post(['sign-on'], { code: answer.get('code'), verifier, redirect_uri: here() }));
}
