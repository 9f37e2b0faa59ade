import { call, get } from '../api.js';
import { ask, toast } from '../dialog.js';
import { h } from '../dom.js';
import { plural, rate, sentence } from '../format.js';
import { addBinding, argumentsField, checkbox, declare, publish, refreshed, unbindButton, vhostField } from '../forms.js';
import { address, badge, button, exchangeLink, facts, heading, input, labelled, parseObject, queueLink, select } from '../parts.js';
import { briefVhost, pagedTable, vhostColumn } from '../table.js';
import { exchangeName, fields, key, name } from '../text.js';

const types = ['direct', 'topic', 'fanout', 'headers', 'x-consistent-hash', 'x-delayed-message'];
const example = '{"alternate-exchange": "unrouted"}';

export default function exchanges(page) {
  const add = () => ask({
    title: 'Add an exchange',
    verb: 'Add exchange',
    content: [labelled('Name', input({ name: 'exchange', required: true })), vhostField(page), labelled('Type', select({ name: 'type' }, types.map((type) => [type]))),
      checkbox('internal', 'Internal: only other exchanges send to it'), argumentsField(example)],
    async act(form) {
      await declare(['exchanges', form.get('vhost'), form.get('exchange').trim()], 'An exchange',
        { type: form.get('type'), durable: true, internal: form.has('internal'), arguments: parseObject('The arguments', form.get('arguments'), example) });
      return refreshed(page, 'Added the exchange.');
    },
  });

  async function remove(exchange) {
    const path = ['exchanges', exchange.vhost, exchange.name];
    const { total_count: bindings } = await get([...path, 'bindings', 'source'], { page: 1, page_size: 1 });
    ask({
      title: ['Delete ', name(exchange.name), '?'],
      content: [facts([['Exchange', name(exchange.name)], ['Virtual host', name(exchange.vhost)]]),
        h('p', {}, `It goes with its ${plural(bindings, 'binding')}, and whoever publishes to it then gets an error.`)],
      verb: 'Delete exchange',
      danger: true,
      act: () => call('DELETE', path).then(() => refreshed(page, 'Deleted the exchange.')),
    });
  }

  const actions = (exchange) => [
    exchange.name !== '' && h('a', { href: address('bindings', { vhost: exchange.vhost, exchange: exchange.name }) }, 'Bindings'), ' ',
    !exchange.internal && button('Publish', () => publish(exchange.vhost, { exchange: exchange.name }, () => page.refresh()), 'small'),
    exchange.name !== '' && !exchange.name.startsWith('amq.') && button('Delete', () => remove(exchange).catch((error) => toast(sentence(error.message))), 'danger small'),
  ];

  return [heading('Exchanges', button('Add an exchange', add, 'primary')), pagedTable(page, {
    path: ['exchanges', page.vhost],
    noun: 'exchanges',
    columns: [
      { title: 'Name', sort: 'name', cell: (exchange) => [exchangeLink(exchange.vhost, exchange.name), briefVhost(page, exchange)] },
      vhostColumn(page),
      { title: 'Type', sort: 'type', minor: true, cell: (exchange) => [exchange.type, ' ', exchange.internal && badge('internal'), fields(exchange.arguments)] },
      { title: 'In', sort: 'message_stats.publish_in_details.rate', numeric: true, minor: true, cell: (exchange) => rate(exchange.message_stats?.publish_in_details.rate) },
      { title: '', numeric: true, cell: actions },
    ],
  })];
}

// bindings is the page of those that lead from one exchange.
export function bindings(page) {
  const { vhost = '/', exchange = '' } = page.query;
  return [heading(['Bindings of ', exchangeName(exchange)], button('Add a binding', () => addBinding(page, vhost, { source: exchange }), 'primary')), pagedTable(page, {
    path: ['exchanges', vhost, exchange || 'amq.default', 'bindings', 'source'],
    noun: 'bindings',
    by: 'destination or key',
    fields: 'destination,routing_key',
    id: (binding) => [binding.destination_type, binding.destination, binding.properties_key],
    columns: [
      { title: 'To', sort: 'destination', cell: ({ destination, destination_type: kind }) => (kind === 'queue' ? queueLink(vhost, destination) : [exchangeLink(vhost, destination), ' ', badge(kind)]) },
      { title: 'Key', sort: 'routing_key', cell: (binding) => [key(binding.routing_key), fields(binding.arguments)] },
      { title: '', numeric: true, cell: (binding) => unbindButton(page, binding) },
    ],
  })];
}
