import { forgetLogin, get, keepLogin } from '../api.js';
import { fill, h } from '../dom.js';
import { sentence } from '../format.js';
import { button, input, labelled } from '../parts.js';
import { depart } from '../signon.js';

function explain(error, user) {
  if (error.badLogin) return `Wrong user or password.${user === 'guest' ? ' Guest may log in only from the node’s own machine, and not through a proxy.' : ''}`;
  return sentence(error.message);
}

export default function login(enter, reason) {
  const user = input({ name: 'user', autocomplete: 'username', required: true });
  const password = input({ name: 'password', type: 'password', autocomplete: 'current-password' });
  const problem = h('p', { class: 'error', role: 'alert' }, reason);

  const signOn = Object.assign(button('Sign in with your company', () => depart().catch((error) => fill(problem, sentence(error.message)))), { hidden: true });
  get(['sign-on']).then(({ enabled }) => { signOn.hidden = !enabled; }, () => {}); // A login reports a node that does not answer.

  function onsubmit(event) {
    event.preventDefault();
    fill(problem);
    keepLogin(user.value, password.value);
    enter().catch((error) => {
      forgetLogin();
      fill(problem, explain(error, user.value));
      password.select();
    });
  }

  return h('main', { class: 'login' }, h('form', { class: 'card', onsubmit },
    h('h1', { class: 'brand' }, h('img', { src: 'console/logo.svg', alt: '' }), 'Trefoil'),
    labelled('User', user), labelled('Password', password), problem, h('button', { class: 'primary' }, 'Log in'), signOn));
}
