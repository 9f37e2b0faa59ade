// One queue: its figures, its messages, and what it is connected to.

import { call, get } from '../api.js';
import { browser } from '../browser.js';
import { eventsInSpan, sampling, trafficCharts } from '../chart.js';
import { ask, toast } from '../dialog.js';
import { h, update } from '../dom.js';
import { eventColumns } from '../events.js';
import { bytes, count, duration, moment, none, plural, rate, sentence, since } from '../format.js';
import { addBinding, publish, unbindButton } from '../forms.js';
import { rankings } from '../lines.js';
import { address, badge, button, card, exchangeLink, facts, heading, muted, tiles } from '../parts.js';
import { table } from '../table.js';
import { fields, key, name } from '../text.js';
import { condition } from './queues.js';

// At most this many consumers, and as many bindings, are listed.
const listed = 100;

const titled = (title, total) => (total > listed ? `${title}: the first ${listed} of ${count(total)}` : title);

// A queue's page lists this many of its latest events.
const latestEvents = 5;

const publishers = ({ top_publishers: top }) => top.length > 0 && card('Top publishers', table([
  { title: 'Client', cell: ({ client_name: client, user, peer_host: host }) => [client && [name(client), ' · '], name(user), muted(` at ${host}`)] },
  { title: 'Connection', minor: true, cell: ({ connection_name: connection }) => connection ?? muted('several, closed by now') },
  { title: 'Rate', numeric: true, cell: (publisher) => rate(publisher.rate) },
], top, '', { id: (publisher) => [publisher.node, publisher.connection_name, publisher.peer_host, publisher.user, publisher.client_name] }));

// Consumers that have held a delivery for this long, in ms, come first. The others keep their places.
const slow = 10_000;
const slowness = ({ oldest_unacknowledged_ms: held }) => (held >= slow ? held : 0);

const consumers = ({ consumer_details: all }) => card(titled('Consumers', all.length), table([
  { title: 'Tag', cell: (consumer) => name(consumer.consumer_tag) },
  { title: 'Client', cell: ({ client_name: client, channel_details: channel }) => [client && [name(client), ' · '], name(channel.user), muted(` at ${channel.peer_host}:${channel.peer_port}`)] },
  { title: 'Node', minor: true, cell: (consumer) => name(consumer.channel_details.node) },
  { title: 'Acknowledges', minor: true, cell: (consumer) => (consumer.ack_required ? 'explicitly' : 'automatically') },
  { title: 'Unacked', numeric: true, cell: (consumer) => count(consumer.messages_unacknowledged) },
  { title: 'Oldest', numeric: true, cell: ({ oldest_unacknowledged_ms: held }) => (held == null ? none : duration(held)) },
  { title: 'Acks', numeric: true, minor: true, cell: (consumer) => rate(consumer.ack_details.rate) },
  { title: 'Prefetch', numeric: true, minor: true, cell: (consumer) => (consumer.prefetch_count ? count(consumer.prefetch_count) : 'no limit') },
], all.toSorted((a, b) => slowness(b) - slowness(a)).slice(0, listed), 'No node that answers has a consumer of this queue.', { id: (consumer) => [consumer.channel_details.name, consumer.consumer_tag] }));

const readers = ({ consumer_details: all }) => card(titled('Readers', all.length), table([
  { title: 'Client', cell: ({ client_name: client, channel_details: channel }) => [client && [name(client), ' · '], name(channel.user), muted(` at ${channel.peer_host}:${channel.peer_port}`)] },
  { title: 'Node', minor: true, cell: (reader) => name(reader.channel_details.node) },
  { title: 'Group', minor: true, cell: ({ group, active }) => (group ? [name(group), !active && muted(' · waiting')] : none) },
  { title: 'Offset', numeric: true, cell: (reader) => (reader.active ? count(reader.offset) : none) },
  { title: 'Lag', numeric: true, cell: (reader) => count(reader.offset_lag) },
], all.slice(0, listed), 'No node that answers has a reader of this stream.', { id: (reader) => [reader.channel_details.name, reader.consumer_tag] }));

const streamFigures = (queue) => ({
  Messages: count(queue.messages),
  Size: bytes(queue.message_bytes),
  Segments: count(queue.segments),
  'First offset': count(queue.first_offset),
  'Next offset': count(queue.next_offset),
  Readers: count(queue.consumers),
});

const bindings = (page, list) => card(titled('Bindings', list.total_count), table([
  { title: 'From exchange', cell: (binding) => exchangeLink(binding.vhost, binding.source, binding.routing_key) },
  { title: 'Key', cell: (binding) => [key(binding.routing_key), fields(binding.arguments)] },
  { title: '', numeric: true, cell: (binding) => unbindButton(page, binding) },
], list.items, 'It has no bindings.', { id: (binding) => [binding.source, binding.properties_key] }));

const settings = (queue) => card('Settings', facts([
  ['Lifetime', [queue.durable ? 'durable' : 'transient', queue.exclusive && ', exclusive', queue.auto_delete && ', auto-delete']],
  ['Replicas', queue.members.map((node) => {
    const online = queue.online.includes(node);
    return [badge([name(node), node === queue.leader && ' · leader', !online && ' · missing'], online ? '' : 'warning'), ' '];
  })],
  ['Arguments', fields(queue.arguments)],
  ['Policy', queue.policy ? name(queue.policy) : none],
  queue.operator_policy && ['Operator policy', name(queue.operator_policy)],
  (queue.policy || queue.operator_policy) && ['Set by policy', fields(queue.effective_policy_definition)],
]));

function advice(queue) {
  const note = (...content) => h('p', { class: 'trouble' }, content);
  if (queue.state === 'awaiting_decision') {
    return note('This queue has lost most of its copies, may lack confirmed messages, and nacks publishes. Bring a copy back, or run ',
      h('code', {}, 'trefoil accept-loss'), ' to go on from what is left.');
  }
  if (queue.paused) return note('This queue is paused. It takes messages, and delivers none until it is resumed.');
  if (queue.reading_keys) return note('Deliveries pause while this queue reads the keys of the messages that it had before its policy changed.');
  return queue.messages_parked > 0 &&
    note(`${plural(queue.messages_parked, 'message')} had nowhere to go, and will not be delivered. Choose the state Parked below to replay or remove them.`);
}

export default function queuePage(page) {
  const { vhost = '/', name: queueName = '' } = page.query;
  const path = ['queues', vhost, queueName];
  const [state, figures, details] = [h('span', {}), h('div', { class: 'stack' }), h('div', { class: 'stack' })];
  const messages = browser(page, vhost, queueName);

  const purge = (queue) => ask({
    title: ['Purge ', name(queueName), '?'],
    content: [
      facts([['Queue', name(queueName)], ['Virtual host', name(vhost)],
        ['Ready', count(queue.messages_ready)], ['Delayed', count(queue.messages_delayed)], ['Parked', count(queue.messages_parked)]]),
      h('p', {}, queue.messages === undefined ? 'Its messages cannot be counted now. They' : `All ${plural(queue.messages_ready + queue.messages_delayed + queue.messages_parked, 'message')}`,
        ' are discarded for good, with any that arrive before you confirm. Those that consumers hold stay.'),
    ],
    verb: 'Purge',
    danger: true,
    async act() {
      await call('DELETE', [...path, 'contents']);
      messages.reload();
      return 'Purged the queue.';
    },
  });

  const remove = (queue) => ask({
    title: ['Delete ', name(queueName), '?'],
    content: [
      facts([['Queue', name(queueName)], ['Virtual host', name(vhost)], ['Messages', queue.messages === undefined ? 'unknown' : count(queue.messages + queue.messages_parked)], ['Consumers', count(queue.consumers)]]),
      h('p', {}, 'It goes for good, with its bindings and all its messages. Its consumers are cancelled.'),
    ],
    verb: 'Delete queue',
    danger: true,
    async act() {
      await call('DELETE', path);
      location.hash = address('queues');
      return 'Deleted the queue.';
    },
  });
  const opening = (open) => () => get(path).then(open, (error) => toast(sentence(error.message)));

  // missing says who has deleted the queue, if the events know.
  async function missing(error) {
    const [deletion] = await get(['events'], { vhost, object: queueName, kind: 'queue.deleted', limit: 1 }).catch(() => []);
    const by = deletion?.user ? `by ${deletion.user} from ${deletion.address}` : `by the broker (${deletion?.details.reason})`;
    throw Object.assign(error, { message: `This queue does not exist. It ${deletion ? `was deleted ${by} at ${moment(deletion.at)}` : 'may have been deleted'}.` });
  }

  const pause = (paused) => ask({
    title: [paused ? 'Resume ' : 'Pause ', name(queueName), '?'],
    content: h('p', {}, paused ? 'Its consumers get messages again.' : 'It goes on taking messages, and delivers none. Consumers stay connected, and keep what they hold.'),
    verb: paused ? 'Resume' : 'Pause',
    async act() {
      await call(paused ? 'DELETE' : 'POST', [...path, 'pause']);
      return paused ? 'Resumed the queue.' : 'Paused the queue.';
    },
  });
  const [pauseButton, resumeButton] = [button('Pause', () => pause(false)), button('Resume', () => pause(true))];
  const purgeButton = button('Purge', opening(purge), 'danger');
  resumeButton.hidden = true;

  page.live(async () => {
    const [queue, bound, events, around] = await Promise.all([
      get(path, sampling(page)), get([...path, 'bindings'], { page: 1, page_size: listed }),
      eventsInSpan(page, { vhost, object: queueName, kind: 'queue,binding,messages,consumer' }), eventsInSpan(page, { kind: 'node,alarm,policy' }),
    ]).catch((error) => (error.status === 404 ? missing(error) : Promise.reject(error)));
    // A user without the right to read sees the rest of the page all the same.
    const lines = queue.order_by || queue.share_by ? await get([...path, 'keys']).catch((error) => ({ error })) : {};
    const stream = queue.type === 'stream';
    purgeButton.hidden = stream;
    messages.offer({ order_key: queue.order_by, tenant: queue.share_by, from: stream, state: !stream });
    update(state, condition(queue));
    [pauseButton.hidden, resumeButton.hidden] = [Boolean(queue.paused), !queue.paused];
    update(figures, advice(queue), tiles(stream ? streamFigures(queue) : {
      Ready: count(queue.messages_ready),
      Unacked: count(queue.messages_unacknowledged),
      Delayed: count(queue.messages_delayed),
      Parked: count(queue.messages_parked),
      Consumers: count(queue.consumers),
      Oldest: since(queue.oldest_ready_at),
      Size: bytes(queue.message_bytes),
    }), queue.message_stats && trafficCharts(page, queue.message_stats, queue, [...events, ...around.filter((event) => (event.vhost ?? vhost) === vhost)]),
    lines.error && card('Keys and tenants', h('p', { class: 'error' }, sentence(lines.error.message))),
    rankings('key', lines.keys, (wanted) => messages.searchFor('order_key', wanted), `${count(queue.messages_waiting)} of the ready messages wait for their key.`),
    rankings('tenant', lines.tenants, (wanted) => messages.searchFor('tenant', wanted)));
    update(details, publishers(queue), (stream ? readers : consumers)(queue), h('div', { class: 'columns' }, bindings(page, bound), settings(queue)),
      events.length > 0 && card('Latest events', table(eventColumns(page), events.slice(0, latestEvents), '', { id: (event) => event.id })));
  });

  return [
    heading([name(queueName), ' ', state], muted('in ', name(vhost)), button('Publish', () => publish(vhost, { queue: queueName }, messages.reload)),
      button('Bind', () => addBinding(page, vhost, { queue: queueName })), pauseButton, resumeButton,
      purgeButton, button('Delete', opening(remove), 'danger')),
    figures, messages.element, details,
  ];
}
