// The first page: what is wrong, and then how much is moving.

import { get, now } from '../api.js';
import { eventsInSpan, sampling, trafficCharts } from '../chart.js';
import { h, update } from '../dom.js';
import { notable } from '../events.js';
import { count, plural, sentence, since } from '../format.js';
import { isAboutHeaders } from '../misses.js';
import { address, card, exchangeLink, heading, muted, queueLink, tiles } from '../parts.js';
import { table } from '../table.js';
import { compared, key, name } from '../text.js';

// Backlogs are looked for among this many of the deepest queues, which is the API's largest page.
const deepest = 500;
// A key counts as being discarded for this long after its last message, in ms.
const recently = 15 * 60_000;
const examples = 3;
const listed = 5;

const some = (items, show) => [
  items.slice(0, examples).map((item, i) => [i > 0 && ', ', show(item)]),
  items.length > examples && ` and ${count(items.length - examples)} more`,
];

// The node's remedies put commands in backticks.
const withCode = (text) => sentence(text).split('`').map((part, i) => (i % 2 ? h('code', {}, part) : part));

const pageOf = new Map([['queues', 'queues'], ['consumers', 'queues'], ['links', 'links']]);

const reported = ({ severity, kind, summary, remedy }) =>
  ({ severity, summary: sentence(summary), detail: [withCode(remedy), '.'], page: pageOf.get(kind.split('_')[0]) ?? 'nodes' });

function clusterProblems(status) {
  const short = status.nodes.filter((node) => node.state === 'down' && node.replicas > 0).map((node) => ({
    severity: 'warning',
    summary: [`${plural(node.replicas, 'queue')} short of a replica`],
    detail: ['The missing copies are on ', name(node.name), '. They catch up when it returns.'],
    page: 'queues',
  }));
  return [...status.problems.map(reported), ...short];
}

// Without the monitoring tag there is no status, and the user's own queues must tell.
function ownProblems(pulse, queues, parking) {
  const about = (all, severity, what) => all.length > 0 &&
    { severity, summary: `${plural(all.length, 'queue')} ${what}`, detail: some(all, (queue) => queueLink(queue.vhost, queue.name)), page: 'queues' };
  return [
    pulse.nodes.some((node) => !node.answers) && { severity: 'warning', summary: 'Not every node answers', detail: 'Tell whoever runs the cluster.' },
    about(queues.filter((queue) => queue.state !== 'running'), 'critical', 'not available'),
    about(parking.filter((queue) => queue.messages_parked > 0), 'warning', 'with parked messages'),
  ];
}

const blindSpots = (pulse, discarded) => [
  (pulse.other_vhosts > 0 || pulse.vhosts?.length === 0) && {
    severity: 'notice',
    summary: 'This view is partial',
    detail: `You have no permission in ${pulse.other_vhosts > 0 ? plural(pulse.other_vhosts, 'virtual host') : 'any virtual host'}, and do not see the queues or discards there.`,
  },
  discarded.unroutable_hidden > 0 && {
    severity: 'notice', summary: `${plural(discarded.unroutable_hidden, 'unroutable key')} that you may not read`, detail: 'Messages have reached no queue.', page: 'discards',
  },
];

function discardProblem(unroutable) {
  const keys = unroutable.filter((entry) => now() - entry.last_at < recently);
  if (keys.length === 0) return false;
  const example = keys.find((entry) => entry.near_misses?.length > 0) ?? keys[0];
  const miss = example.near_misses?.[0];
  const [sent, bound] = miss && !isAboutHeaders(miss) ? compared(example.routing_key, miss.binding_key) : [key(example.routing_key)];
  return {
    severity: 'warning',
    summary: `Messages are being discarded: ${plural(keys.length, 'unroutable key')}`,
    detail: [sent, ' reaches no queue from ', exchangeLink(example.vhost, example.exchange, example.routing_key), bound && [', which has a binding for ', bound], '.'],
    page: 'discards',
  };
}

function backlogProblem(queues) {
  const unread = queues.filter((queue) => queue.messages_ready > 0 && queue.consumers === 0);
  return unread.length > 0 && {
    severity: 'notice',
    summary: `${queues.at(deepest - 1)?.messages_ready > 0 ? 'At least ' : ''}${plural(unread.length, 'queue')} with a backlog and no consumer`,
    detail: some(unread, (queue) => [queueLink(queue.vhost, queue.name), ` (${count(queue.messages_ready)})`]),
    page: 'queues',
    query: { sort: 'messages_ready', reverse: 'true' },
  };
}

function problemList(problems, status) {
  const healthy = {
    severity: 'good',
    summary: 'Nothing is wrong',
    detail: status
      ? `${plural(status.nodes.length, 'node')} running, with no alarm, no unread backlog and no keys being discarded.`
      : 'Your queues have no unread backlog, and no keys are being discarded. To see nodes and alarms you need the monitoring tag.',
  };
  return h('ul', { class: 'card problems' }, (problems.length > 0 ? problems : [healthy]).map(({ severity, summary, detail, page, query }) =>
    h('li', { class: severity, 'data-key': `${severity} ${page}` },
      h('span', { class: 'signal', role: 'img', 'aria-label': severity }),
      h('div', {}, h('strong', {}, summary), h('p', {}, detail)),
      page && h('a', { href: address(page, query) }, sentence(page)))));
}

const deepestQueues = (page, queues) => card('Deepest queues', table([
  { title: 'Queue', cell: (queue) => queueLink(queue.vhost, queue.name) },
  { title: 'Virtual host', when: () => page.vhosts.length > 1, cell: (queue) => name(queue.vhost) },
  { title: 'Ready', numeric: true, cell: (queue) => count(queue.messages_ready) },
  { title: 'Consumers', numeric: true, minor: true, cell: (queue) => count(queue.consumers) },
  { title: 'Oldest', numeric: true, cell: (queue) => since(queue.oldest_ready_at) },
], queues.filter((queue) => queue.messages_ready > 0).slice(0, listed), 'No queue that you can see has ready messages.'));

export default function overview(page) {
  const body = h('div', { class: 'stack' });
  page.live(async () => {
    const largest = (field) => get(['queues'], {
      page: 1, page_size: deepest, sort: field, sort_reverse: true, columns: 'name,vhost,state,messages_ready,messages_parked,consumers,oldest_ready_at',
    }).then(({ items }) => items);
    const monitors = page.can('monitoring');
    const [totals, status, discarded, queues, parking, trouble, events] = await Promise.all([
      get(['overview'], sampling(page)),
      monitors ? get(['status']) : undefined,
      get(['discarded'], { columns: 'total,unroutable,unroutable_hidden' }),
      largest('messages_ready'),
      monitors ? [] : largest('messages_parked'),
      monitors ? [] : get(['trouble']),
      eventsInSpan(page, { kind: notable }),
    ]);
    const problems = [
      ...(status ? clusterProblems(status) : ownProblems(page.pulse, queues, parking)),
      ...trouble.map(reported), discardProblem(discarded.unroutable), backlogProblem(queues), ...blindSpots(page.pulse, discarded),
    ];
    update(body,
      heading('Overview', muted(name(totals.cluster_name), ' · answered by ', name(totals.node))),
      problemList(problems.filter(Boolean), status),
      tiles({
        Messages: count(totals.queue_totals.messages),
        Queues: count(totals.object_totals.queues),
        Consumers: count(totals.object_totals.consumers),
        Connections: count(totals.object_totals.connections),
        Discarded: count(discarded.total),
        ...(status && { 'Nodes up': h('span', { class: 'claim' }, `${status.nodes.filter((node) => node.has_majority).length} of ${status.nodes.length}`) }),
      }),
      trafficCharts(page, totals.message_stats, totals.queue_totals, events),
      deepestQueues(page, queues));
  });
  return body;
}
