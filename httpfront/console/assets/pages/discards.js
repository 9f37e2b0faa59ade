// The ledger: every message that the broker dropped, and why.

import { get } from '../api.js';
import { h, update } from '../dom.js';
import { count, moment, plural, sentence, since, words } from '../format.js';
import { nearMiss } from '../misses.js';
import { card, empty, exchangeLink, heading, muted, queueLink, routeAddress, tiles } from '../parts.js';
import { briefVhost, table, vhostColumn } from '../table.js';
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
  dead_letter_unroutable: 'As a dead letter it matched no binding',
  damaged: 'No replica had a good copy',
  reply_dropped: 'The client that asked for this reply had gone',
  abandoned: 'Its connection closed before it was stored',
};

// Nodes keep only the latest keys, and only until they restart.
function withoutKeys({ by_reason: reasons, unroutable_hidden: hidden, unreachable }) {
  if (hidden > 0) return `${plural(hidden, 'key')} hidden: you may not read from the exchange.`;
  if (reasons.unroutable + reasons.dead_letter_unroutable > 0) return 'Messages have found no queue, but their keys are no longer kept.';
  return unreachable.length > 0 ? 'The nodes that answer know of none.' : 'None has been counted in the virtual hosts that you can see.';
}

const unroutable = (page, ledger) => card('Recent keys that reached no queue',
  (ledger.unroutable.length === 0 || ledger.unroutable_hidden > 0) && empty(withoutKeys(ledger)),
  h('ul', { class: 'unroutable' }, ledger.unroutable.map((entry) => h('li', { 'data-key': JSON.stringify([entry.vhost, entry.exchange, entry.routing_key]) },
    h('div', {},
      h('a', { href: routeAddress(entry.vhost, entry.exchange, entry.routing_key, entry.headers) }, key(entry.routing_key)),
      muted(' to '), exchangeLink(entry.vhost, entry.exchange), page.manyVhosts && muted(' in ', name(entry.vhost)),
      h('p', { class: 'muted' }, `${count(entry.count)} discarded, last ${since(entry.last_at)} ago`)),
    h('div', {}, entry.near_misses?.length > 0
      ? entry.near_misses.map((miss) => nearMiss(entry.vhost, entry.routing_key, miss))
      : muted('No binding comes close.'))))));

const links = { queue: queueLink, exchange: exchangeLink };

const counts = (page, all) => card(all.length > listed ? `The ${listed} largest of ${count(all.length)} counts` : 'By exchange and queue', table([
  { title: 'Where', cell: (row) => [muted(`${row.kind} `), links[row.kind]?.(row.vhost, row.name), briefVhost(page, row)] },
  vhostColumn(page),
  { title: 'Reason', cell: (row) => words(row.reason) },
  { title: 'Meaning', minor: true, cell: (row) => muted(meanings[row.reason]) },
  { title: 'Messages', numeric: true, cell: (row) => count(row.count) },
], all.toSorted((a, b) => b.count - a.count).slice(0, listed), 'No discard has been counted.', { id: (row) => [row.vhost, row.kind, row.name, row.reason] }));

const losses = (page, all) => all.length > 0 && card('Accepted losses', table([
  { title: 'Queue', cell: (loss) => [queueLink(loss.vhost, loss.queue), briefVhost(page, loss)] },
  vhostColumn(page),
  { title: 'Accepted by', cell: (loss) => name(loss.user) },
  { title: 'When', cell: (loss) => moment(loss.at) },
], all, '', { id: (loss) => [loss.vhost, loss.queue, loss.at] }));

export default function discards(page) {
  const body = h('div', { class: 'stack' });
  page.live(async () => {
    const ledger = await get(['discarded', page.vhost]);
    const reasons = Object.entries(ledger.by_reason).filter(([, n]) => n > 0).sort(([, a], [, b]) => b - a);
    update(body,
      h('p', { class: 'muted' }, 'A queue counts from its declaration. Exchanges and deleted queues are counted by each node since its start, ',
        `the latest of which was on ${moment(ledger.since)}.`, ledger.unreachable.length > 0 && ` These figures lack what ${ledger.unreachable.join(', ')} counted.`),
      tiles({ Discarded: count(ledger.total), ...Object.fromEntries(reasons.map(([reason, n]) => [sentence(words(reason)), count(n)])) }),
      unroutable(page, ledger),
      counts(page, ledger.counts),
      losses(page, ledger.accepted_losses));
  });
  return [heading('Discards'), body];
}
