import { h } from '../dom.js';
import { count, plural, rate, since, words } from '../format.js';
import { addQueue } from '../forms.js';
import { badge, button, heading, muted, queueLink } from '../parts.js';
import { pagedTable, vhostColumn } from '../table.js';
import { name } from '../text.js';

// condition is the most pressing thing to know about a queue.
export function condition(queue) {
  if (queue.state !== 'running') return badge(words(queue.state), 'critical');
  if (queue.paused) return badge('paused', 'warning');
  if (queue.online.length < queue.members.length) return badge(`${queue.online.length} of ${queue.members.length} replicas`, 'warning');
  if (queue.messages_parked > 0) return badge(`${count(queue.messages_parked)} parked`, 'warning');
  if (queue.type === 'stream') return badge('stream', queue.asleep ? '' : 'good');
  if (queue.messages_ready > 0 && queue.consumers === 0) return badge('no consumer', 'notice');
  return queue.asleep ? badge('idle') : badge('running', 'good');
}

const figure = (title, field, minor) => ({ title, sort: field, numeric: true, minor, cell: (queue) => count(queue[field]) });

const flow = (title, field) => ({
  title, sort: `message_stats.${field}.rate`, numeric: true, minor: true, cell: (queue) => rate(queue.message_stats?.[field].rate),
});

const brief = (page, queue) => h('small', { class: 'brief' }, page.manyVhosts && [name(queue.vhost), ' · '],
  plural(queue.consumers, 'consumer'), queue.oldest_ready_at && ` · oldest ${since(queue.oldest_ready_at)}`,
  h('span', { class: 'field' }, `In ${rate(queue.message_stats?.publish_details.rate)} · Out ${rate(queue.message_stats?.deliver_get_details.rate)}`),
  h('span', { class: 'field' }, `Unacked\u00a0${count(queue.messages_unacknowledged)} · Delayed\u00a0${count(queue.messages_delayed)} · Parked\u00a0${count(queue.messages_parked)}`));

export default function queues(page) {
  return [heading('Queues', page.pulse.other_vhosts > 0 && muted('Only those of the virtual hosts in which you have a permission are shown.'),
    button('Add a queue', () => addQueue(page), 'primary')), pagedTable(page, {
    path: ['queues', page.vhost],
    noun: 'queues',
    columns: [
      { title: 'Name', sort: 'name', cell: (queue) => [queueLink(queue.vhost, queue.name), brief(page, queue)] },
      vhostColumn(page),
      { title: 'State', cell: condition },
      figure('Ready', 'messages_ready'),
      figure('Unacked', 'messages_unacknowledged', true),
      figure('Delayed', 'messages_delayed', true),
      figure('Parked', 'messages_parked', true),
      figure('Consumers', 'consumers', true),
      { title: 'Oldest', numeric: true, minor: true, cell: (queue) => since(queue.oldest_ready_at) },
      flow('In', 'publish_details'),
      flow('Out', 'deliver_get_details'),
    ],
  })];
}
