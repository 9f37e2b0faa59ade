import { h } from '../dom.js';
import { count, plural, rate, since } from '../format.js';
import { badge, heading, queueLink } from '../parts.js';
import { pagedTable } from '../table.js';
import { name } from '../text.js';

// condition is the most pressing thing to know about a queue.
export function condition(queue) {
  if (queue.state !== 'running') return badge(queue.state, 'critical');
  if (queue.online.length < queue.members.length) return badge(`${queue.online.length} of ${queue.members.length} replicas`, 'warning');
  if (queue.messages_ready > 0 && queue.consumers === 0) return badge('no consumer', 'notice');
  return queue.asleep ? badge('idle') : badge('running', 'good');
}

const figure = (title, field, minor) => ({ title, sort: field, numeric: true, minor, cell: (queue) => count(queue[field]) });

const flow = (title, field) => ({
  title, sort: `message_stats.${field}.rate`, numeric: true, minor: true, cell: (queue) => rate(queue.message_stats?.[field].rate),
});

const brief = (page, queue) => h('small', { class: 'brief' }, page.manyVhosts && [name(queue.vhost), ' · '],
  plural(queue.consumers, 'consumer'), queue.oldest_ready_at && ` · oldest ${since(queue.oldest_ready_at)}`);

export default function queues(page) {
  return [heading('Queues'), pagedTable(page, {
    path: ['queues', page.vhost],
    noun: 'queues',
    columns: [
      { title: 'Name', sort: 'name', cell: (queue) => [queueLink(queue.vhost, queue.name), brief(page, queue)] },
      page.manyVhosts && { title: 'Virtual host', sort: 'vhost', minor: true, cell: (queue) => name(queue.vhost) },
      { title: 'State', cell: condition },
      figure('Ready', 'messages_ready'),
      figure('Unacked', 'messages_unacknowledged', true),
      figure('Delayed', 'messages_delayed', true),
      figure('Consumers', 'consumers', true),
      { title: 'Oldest', numeric: true, minor: true, cell: (queue) => since(queue.oldest_ready_at) },
      flow('In', 'publish_details'),
      flow('Out', 'deliver_get_details'),
    ],
  })];
}
