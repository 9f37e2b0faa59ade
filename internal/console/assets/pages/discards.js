// The ledger: every message that the broker dropped, and why.

import { get } from '../api.js';
import { h, update } from '../dom.js';
import { count, sentence, since, words } from '../format.js';
import { nearMiss } from '../misses.js';
import { card, exchangeLink, heading, muted, queueLink, routeAddress, tiles } from '../parts.js';
import { table } from '../table.js';
import { key, name } from '../text.js';

// Only the largest counts are listed.
const listed = 100;

const meanings = {
  unroutable: 'No binding matched its key',
  expired: 'Its TTL ran out',
  overflow: 'The queue was at its length limit',
  rejected: 'A consumer rejected it',
  delivery_limit: 'It was returned too often',
  duplicate: 'The queue had accepted its key already',
  cycle: 'As a dead letter it would have gone round for ever',
  purged: 'The queue was purged',
  deleted: 'The queue was deleted',
  removed: 'Someone removed it',
  transient: 'It was not persistent, and the whole cluster restarted',
  dead_letter_unroutable: 'As a dead letter it had no route',
  damaged: 'No replica had a good copy',
  reply_dropped: 'The client that asked for this reply had gone',
  abandoned: 'Its connection closed before it was stored',
};

const unroutable = (page, entries) => card('Recent keys that reached no queue', entries.length === 0
  ? h('p', { class: 'empty' }, 'Every message has found a queue.')
  : h('ul', { class: 'unroutable' }, entries.map((entry) => h('li', {},
    h('div', {},
      h('a', { href: routeAddress(entry.vhost, entry.exchange, entry.routing_key) }, key(entry.routing_key)),
      muted(' to '), exchangeLink(entry.vhost, entry.exchange), page.manyVhosts && muted(' in ', name(entry.vhost)),
      h('p', { class: 'muted' }, `${count(entry.count)} discarded, last ${since(entry.last_at)} ago`)),
    h('div', {}, entry.near_misses?.length > 0
      ? entry.near_misses.map((miss) => nearMiss(entry.vhost, entry.routing_key, miss))
      : muted('No binding comes close.'))))));

const counts = (page, all) => card(all.length > listed ? `The ${listed} largest of ${count(all.length)} counts` : 'By exchange and queue', table([
  { title: 'Where', cell: (row) => [muted(`${row.kind} `), (row.kind === 'queue' ? queueLink : exchangeLink)(row.vhost, row.name)] },
  page.manyVhosts && { title: 'Virtual host', minor: true, cell: (row) => name(row.vhost) },
  { title: 'Reason', cell: (row) => words(row.reason) },
  { title: 'Meaning', minor: true, cell: (row) => muted(meanings[row.reason]) },
  { title: 'Messages', numeric: true, cell: (row) => count(row.count) },
], all.toSorted((a, b) => b.count - a.count).slice(0, listed), 'Nothing has been discarded.'));

export default function discards(page) {
  const body = h('div', { class: 'stack' });
  page.live(async () => {
    const ledger = await get(['discarded', page.vhost]);
    const reasons = Object.entries(ledger.by_reason).filter(([, n]) => n > 0).sort(([, a], [, b]) => b - a);
    update(body,
      ledger.unreachable?.length > 0 && h('p', { class: 'trouble' }, `These figures lack what ${ledger.unreachable.join(', ')} counted: no answer came.`),
      tiles({ Discarded: count(ledger.total), ...Object.fromEntries(reasons.map(([reason, n]) => [sentence(words(reason)), count(n)])) }),
      unroutable(page, ledger.unroutable),
      counts(page, ledger.counts));
  });
  return [heading('Discards'), body];
}
