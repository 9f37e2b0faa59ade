import { call } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { bytes, count, since } from '../format.js';
import { badge, button, heading } from '../parts.js';
import { pagedTable } from '../table.js';
import { name } from '../text.js';

function client(connection) {
  const label = connection.user_provided_name ?? connection.client_properties.product;
  return [typeof label === 'string' && name(label), h('p', { class: 'muted' }, `${connection.peer_host}:${connection.peer_port}`),
    h('small', { class: 'brief' }, name(connection.user), ' on ', name(connection.node))];
}

const traffic = (title, field) => ({
  title, sort: `${field}.rate`, numeric: true, minor: true, cell: (connection) => `${bytes(connection[field].rate)}/s`,
});

export default function connections(page) {
  const close = (connection) => ask({
    title: 'Close this connection?',
    content: h('p', {}, name(connection.name), ' of ', name(connection.user), '. Its unacknowledged messages go back to their queues.'),
    verb: 'Close connection',
    danger: true,
    async act() {
      await call('DELETE', ['connections', connection.name]);
      page.refresh();
      return 'Closed the connection.';
    },
  });
  const mayClose = (connection) => page.can('administrator') || connection.user === page.user.name;

  return [heading('Connections'), pagedTable(page, {
    path: page.vhost === undefined ? ['connections'] : ['vhosts', page.vhost, 'connections'],
    noun: 'connections',
    by: 'address',
    columns: [
      { title: 'Client', sort: 'user_provided_name', cell: client },
      { title: 'User', sort: 'user', minor: true, cell: (connection) => name(connection.user) },
      page.manyVhosts && { title: 'Virtual host', sort: 'vhost', minor: true, cell: (connection) => name(connection.vhost) },
      { title: 'Node', sort: 'node', minor: true, cell: (connection) => name(connection.node) },
      { title: 'State', sort: 'state', cell: ({ state, ssl }) => [badge(state, state === 'running' ? 'good' : 'critical'), ssl && badge('TLS')] },
      { title: 'Channels', sort: 'channels', numeric: true, minor: true, cell: (connection) => count(connection.channels) },
      traffic('In', 'recv_oct_details'),
      traffic('Out', 'send_oct_details'),
      { title: 'Age', sort: 'connected_at', numeric: true, minor: true, cell: (connection) => since(connection.connected_at) },
      { title: '', numeric: true, cell: (connection) => mayClose(connection) && button('Close', () => close(connection), 'danger small') },
    ],
  })];
}
