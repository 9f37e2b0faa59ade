// Shows users' text so that nothing in it hides: two names that differ also look different.

import { compareKeys } from './compare.js';
import { h } from './dom.js';

// Spaces at the edge of a name or of a word, runs of them, and whatever is blank or acts on its neighbours.
const hiddenInName = /((?<=^|\.) +| +(?=$|\.)| {2,}|(?:(?! )[\p{C}\p{Z}\p{DI}])+)/u;
const hiddenInBody = /((?:(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff])+)/u;
const hiddenOrSpace = /([\p{C}\p{Z}\p{DI}]+)/u;

const signs = { ' ': '␣', '\n': '\\n', '\r': '\\r', '\t': '\\t' };
const sign = (character) => signs[character] ?? `\\u{${character.codePointAt(0).toString(16)}}`;

const reveal = (text, hidden) =>
  text.split(hidden).map((part, i) => (i % 2 ? h('span', { class: 'sign' }, [...part].map(sign).join('')) : part));

const emptyName = (word) => h('span', { class: 'absent' }, word);

export const name = (text, empty = '(empty)') => h('bdi', {}, text === '' ? emptyName(empty) : reveal(text, hiddenInName));
export const exchangeName = (text) => name(text, '(default)');
export const key = (text) => h('code', { class: 'key' }, name(text));
export const bodyText = (text) => reveal(text, hiddenInBody);

// value shows a field as JSON, so that the number 7 and the string "7" differ.
export const value = (field) => h('code', {}, name(JSON.stringify(field)));

export const fields = (table) =>
  Object.entries(table ?? {}).map(([field, content]) => h('span', { class: 'field' }, name(field), ': ', value(content)));

// compared returns a routing key and a binding key, each with what the other lacks marked.
export function compared(routingKey, bindingKey) {
  return compareKeys(routingKey, bindingKey).map((runs) => h('code', { class: 'key' }, h('bdi', {},
    runs.every(({ text }) => text === '') && emptyName('(empty)'),
    runs.map(({ text, differs }) => (differs ? h('mark', {}, reveal(text, hiddenOrSpace)) : reveal(text, hiddenOrSpace))))));
}
