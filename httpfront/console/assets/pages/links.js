import { call, get } from '../api.js';
import { toast } from '../dialog.js';
import { h, update } from '../dom.js';
import { count, sentence } from '../format.js';
import { badge, button, card, heading, muted, queueLink } from '../parts.js';
import { briefVhost, table, vhostColumn } from '../table.js';
import { exchangeName, name } from '../text.js';

// shownLinks bounds a table. Those in trouble come first.
const shownLinks = 200;

function state(link) {
  const word = link.state ?? link.status;
  if (word === 'terminated' || word === 'error') return 'down';
  return link.blocked_status === 'blocked' ? 'blocked' : word;
}

const tones = { running: 'good', starting: 'notice', blocked: 'warning', down: 'critical' };
const rank = (link) => Object.keys(tones).indexOf(state(link));

const place = (uri, queue, exchange) => [
  queue === undefined ? exchange !== undefined && ['exchange ', exchangeName(exchange)] : name(queue),
  uri && h('p', { class: 'muted' }, name(uri)),
];

export default function links(page) {
  async function restart(path) {
    await call('DELETE', [...path, 'restart']).then(() => toast('The link connects afresh.'), (error) => toast(sentence(error.message)));
    page.refresh();
  }

  const common = (pathOf) => [
    vhostColumn(page),
    { title: 'State', cell: (link) => [badge(state(link), tones[state(link)]), link.cause && h('p', {}, name(link.reason ?? link.error))] },
    { title: 'Node', minor: true, cell: (link) => link.node && name(link.node) },
    { title: 'Forwarded', numeric: true, minor: true, cell: (link) => count(link.forwarded) },
    { title: 'Pending', numeric: true, minor: true, cell: (link) => count(link.pending) },
    { title: '', numeric: true, minor: true, when: () => page.can('policymaker'), cell: (link) => button('Restart', () => restart(pathOf(link)), 'small') },
  ];
  const shovelColumns = [
    { title: 'Name', cell: (link) => [name(link.name), briefVhost(page, link)] },
    { title: 'From', minor: true, cell: (link) => place(link.src_uri, link.src_queue ?? link.src_address, link.src_exchange) },
    { title: 'To', minor: true, cell: (link) => place(link.dest_uri, link.dest_queue ?? link.dest_address, link.dest_exchange) },
    ...common((link) => ['shovels', 'vhost', link.vhost, link.name]),
  ];
  const federationColumns = [
    { title: 'Federated', cell: (link) => [link.queue === undefined ? ['exchange ', name(link.exchange)] : queueLink(link.vhost, link.queue), briefVhost(page, link)] },
    { title: 'Upstream', minor: true, cell: (link) => [name(link.upstream), ': ', place(link.uri, link.upstream_queue, link.upstream_exchange)] },
    ...common((link) => ['federation-links', 'vhost', link.vhost, link.id, link.node || 'none']),
  ];

  const section = (title, columns, rows, whenEmpty) => card(title,
    table(columns, rows.toSorted((a, b) => rank(b) - rank(a)).slice(0, shownLinks), whenEmpty, { id: (link) => [link.vhost, link.name ?? link.id] }),
    rows.length > shownLinks && muted(`${count(rows.length - shownLinks)} more are not shown. trefoil links lists them all.`));

  const body = h('div', { class: 'stack' });
  page.live(async () => {
    const [shovels, federation] = await Promise.all([get(['shovels', page.vhost]), get(['federation-links', page.vhost])]);
    update(body,
      section('Shovels', shovelColumns, shovels, 'There are no shovels that you can see.'),
      section('Federation', federationColumns, federation, 'Nothing that you can see is federated.'));
  });
  return [heading('Links'), body];
}
