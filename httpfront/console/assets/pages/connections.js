import { call, find } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { bytes, count, since } from '../format.js';
import { checkbox, refreshed } from '../forms.js';
import { address, badge, button, facts, heading, muted } from '../parts.js';
import { briefVhost, pagedTable, vhostColumn } from '../table.js';
import { name } from '../text.js';

function clientName(connection) {
  const label = connection.user_provided_name ?? connection.client_properties.product;
  return typeof label === 'string' && name(label);
}

const place = (connection) => `${connection.peer_host}:${connection.peer_port}`;

const client = (page, connection) => [clientName(connection), h('p', { class: 'muted' }, place(connection)),
  h('small', { class: 'brief' }, name(connection.user), ' on ', name(connection.node)), briefVhost(page, connection)];

const traffic = (title, field) => ({
  title, sort: `${field}.rate`, numeric: true, minor: true, cell: (connection) => `${bytes(connection[field].rate)}/s`,
});

export default function connections(page) {
  const close = (connection) => ask({
    title: 'Close this connection?',
    content: [
      facts([
        ['Client', clientName(connection) || 'unnamed'], ['Address', place(connection)], ['User', name(connection.user)],
        ['Virtual host', name(connection.vhost)], ['Node', name(connection.node)], ['Channels', count(connection.channels)],
      ]),
      h('p', {}, 'Its unacknowledged messages go back to their queues.'),
      checkbox('all', ['Close every connection of ', name(connection.user)]),
    ],
    verb: 'Close connection',
    danger: true,
    async act(form) {
      if (form.has('all')) return call('DELETE', ['connections', 'username', connection.user]).then(() => refreshed(page, 'Closed the user’s connections.'));
      const path = ['connections', connection.name];
      // A later connection can have the same address.
      if ((await find(path))?.connected_at !== connection.connected_at) throw new Error('This connection has closed already.');
      await call('DELETE', path);
      page.refresh();
      return 'Closed the connection.';
    },
  });
  const mayClose = (connection) => page.can('administrator') || connection.user === page.user.name;

  return [heading('Connections', !page.can('monitoring') && muted('Only your own are shown.'), h('a', { href: address('channels') }, 'Channels')), pagedTable(page, {
    path: page.vhost === undefined ? ['connections'] : ['vhosts', page.vhost, 'connections'],
    noun: 'connections',
    by: 'client, user or address',
    fields: 'name,user,user_provided_name,client_properties.product',
    id: (connection) => [connection.name, connection.connected_at],
    columns: [
      { title: 'Client', sort: 'user_provided_name', cell: (connection) => client(page, connection) },
      { title: 'User', sort: 'user', minor: true, cell: (connection) => name(connection.user) },
      vhostColumn(page),
      { title: 'Node', sort: 'node', minor: true, cell: (connection) => name(connection.node) },
      { title: 'State', sort: 'state', cell: ({ state, ssl }) => [badge(state, state === 'running' ? 'good' : 'critical'), ssl && badge('TLS')] },
      { title: 'Channels', sort: 'channels', numeric: true, minor: true, cell: (connection) => count(connection.channels) },
      traffic('In', 'recv_oct_details'),
      traffic('Out', 'send_oct_details'),
      { title: 'Age', sort: 'connected_at', falls: true, numeric: true, minor: true, cell: (connection) => since(connection.connected_at) },
      { title: '', numeric: true, cell: (connection) => mayClose(connection) && button('Close', () => close(connection), 'danger small') },
    ],
  })];
}
