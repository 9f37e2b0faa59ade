// Shows users' text so that nothing in it hides: two names that differ also look different.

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

const isWildcard = (word) => word === '*' || word === '#';
const same = (text) => ({ text, differs: false });

function compareKeys(routingKey, bindingKey) {
  const [ours, theirs] = [routingKey.split('.'), bindingKey.split('.')];
  if (!theirs.some(isWildcard)) return compareLetters(routingKey, bindingKey);
  const dotted = (wordRuns) => wordRuns.flatMap((runs, i) => (i ? [same('.'), ...runs] : runs));
  if (ours.length !== theirs.length) {
    return [[same(routingKey)], dotted(theirs.map((text) => [{ text, differs: !isWildcard(text) && !ours.includes(text) }]))];
  }
  const pairs = theirs.map((word, i) => (isWildcard(word) ? [[same(ours[i])], [same(word)]] : compareLetters(ours[i], word)));
  return [0, 1].map((side) => dotted(pairs.map((pair) => pair[side])));
}

// compareLetters marks what is outside the longest common subsequence. Keys have at most 255 bytes.
function compareLetters(...texts) {
  const [a, b] = texts.map((text) => [...text]);
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (a[i] === b[j]) {
      extend(left, a[i++], false);
      extend(right, b[j++], false);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      extend(left, a[i++], true);
    } else {
      extend(right, b[j++], true);
    }
  }
  return [left, right];
}

function extend(runs, letter, differs) {
  if (runs.at(-1)?.differs === differs) runs.at(-1).text += letter;
  else runs.push({ text: letter, differs });
}
