// The largest and the longest-blocked keys or tenants of a queue, and who holds each.

import { h } from './dom.js';
import { count, duration, none, plural } from './format.js';
import { badge, card, muted } from './parts.js';
import { table } from './table.js';
import { key, name } from './text.js';

function holder({ state, consumer, node, messages }) {
  const client = consumer?.channel_details;
  const who = {
    unacknowledged: () => (consumer ? [name(consumer.consumer_tag), muted(' of ', name(client.user), ` at ${client.peer_host}:${client.peer_port}`)] : ['a client of ', name(node)]),
    delayed: () => badge('a message that pauses before a retry', 'notice'),
    parked: () => badge('a parked message', 'warning'),
    dead_letter: () => badge('a dead letter on its way', 'notice'),
  };
  return h('div', {}, who[state](), messages > 1 && muted(` × ${count(messages)}`));
}

// rankings shows one half of the API's answer. search is told the name of a line that was clicked.
export function rankings(noun, ranking, search, remark) {
  const named = (line) => (line.name === null ? muted('(none)')
    : h('button', { type: 'button', class: 'link', title: 'Show its messages', onclick: () => search(line.name) }, key(line.name)));
  const list = (lines, otherwise) => table([
    { title: noun === 'key' ? 'Key' : 'Tenant', cell: named },
    { title: 'Messages', numeric: true, cell: (line) => count(line.messages) },
    { title: 'Blocked for', numeric: true, cell: (line) => (line.blocked_for === null ? none : duration(line.blocked_for)) },
    { title: 'Held by', cell: (line) => (line.holders.length > 0 ? line.holders.map(holder) : none) },
  ], lines, otherwise, { id: (line) => [line.name] });
  return ranking && h('div', { class: 'columns' },
    card([`Largest of ${plural(ranking.count, noun)}, by `, key(ranking.by)], list(ranking.largest, `No ${noun} has messages in the queue.`), remark && h('p', {}, muted(remark))),
    card(`Longest-blocked ${noun}s`, list(ranking.longest_blocked, `No ${noun} is blocked.`)));
}
