// The pieces that pages are made of.

import { keepDigits, search } from './api.js';
import { h, update } from './dom.js';
import { exchangeName, name } from './text.js';

export const address = (page, query = {}) => `#/${page}${search(query)}`;

export const queueLink = (vhost, queue) => h('a', { href: address('queue', { vhost, name: queue }) }, name(queue));
// An address leaves out what is empty, so it says apart that the key is.
export const routeAddress = (vhost, exchange, key, headers = {}) => address('routing', {
  vhost, exchange: exchange || 'amq.default', key, empty: key === '' ? 'true' : '', headers: Object.keys(headers).length > 0 ? JSON.stringify(headers) : '',
});
export const exchangeLink = (vhost, exchange, key) => h('a', { href: routeAddress(vhost, exchange, key) }, exchangeName(exchange));

export const heading = (title, ...actions) =>
  h('header', { class: 'heading' }, h('h1', {}, title), h('div', { class: 'actions' }, actions));

export const card = (title, ...content) => h('section', { class: 'card' }, title && h('h2', {}, title), content);
export const empty = (...content) => h('p', { class: 'empty' }, content);
export const muted = (...content) => h('span', { class: 'muted' }, content);

// A tone is good, warning, critical or notice.
export const badge = (text, tone = '') => h('span', { class: `badge ${tone}` }, text);

export const button = (label, onclick, kind = '') => h('button', { type: 'button', class: kind, onclick }, label);

export const tiles = (figures) => h('dl', { class: 'tiles' },
  Object.entries(figures).map(([label, figure]) => h('div', { 'data-key': label }, h('dt', {}, label), h('dd', {}, figure))));

// ticking is text that depends on the time. The page's watch keeps it current.
export function ticking(text) {
  const element = h('span', { class: 'ticking', 'aria-live': 'off', ontick: () => update(element, text()) }, text());
  return element;
}

// facts takes [label, content] pairs, and skips those that are false.
export const facts = (pairs) => h('dl', { class: 'facts' },
  pairs.filter(Boolean).map(([label, content]) => [h('dt', {}, label), h('dd', {}, content)]));

export const labelled = (label, control, hint) => h('label', {}, h('span', {}, label), control, hint && h('small', {}, hint));

// A phone would otherwise capitalise and correct names, and make the very mistakes that we explain.
export const input = (attributes) =>
  h('input', { autocomplete: 'off', autocapitalize: 'none', autocorrect: 'off', spellcheck: 'false', ...attributes });

// select takes [value, label] pairs.
export const select = (attributes, options, chosen) => h('select', attributes,
  options.map(([option, label]) => h('option', { value: option, selected: option === chosen }, label ?? option)));

// typingPause is how long after a keystroke, in ms, we ask the node.
const typingPause = 200;

export function afterTyping(act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, typingPause);
  };
}

export function parseObject(label, text, example) {
  try {
    const parsed = JSON.parse(text.trim() || '{}', keepDigits);
    if (parsed?.constructor === Object) return parsed;
  } catch {
    // The message below has an example, which the parser's has not.
  }
  throw new Error(`${label} must be a JSON object, such as ${example}.`);
}
