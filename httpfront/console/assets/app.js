// The frame around the pages: login, navigation, and the choice of a page by the address.

import { forgetLogin, get, hasLogin } from './api.js';
import { toasts } from './dialog.js';
import { fill, h, svg } from './dom.js';
import { Page } from './page.js';
import channels from './pages/channels.js';
import connections from './pages/connections.js';
import discards from './pages/discards.js';
import events from './pages/events.js';
import exchanges, { bindings } from './pages/exchanges.js';
import links from './pages/links.js';
import login from './pages/login.js';
import nodes from './pages/nodes.js';
import overview from './pages/overview.js';
import policies from './pages/policies.js';
import queue from './pages/queue.js';
import queues from './pages/queues.js';
import routing from './pages/routing.js';
import users from './pages/users.js';
import vhosts from './pages/vhosts.js';
import { address, button, empty, heading, labelled, select } from './parts.js';
import { arrive } from './signon.js';
import { name } from './text.js';
import { watch } from './watch.js';

// A page's module takes a Page and returns its content. Those with an icon are in the menu, for users with the tag.
const pages = new Map(Object.entries({
  '': { title: 'Overview', show: overview, icon: 'M2 10h4l2-6 4 12 2-6h4' },
  events: { title: 'Events', show: events, icon: 'M3 10a7 7 0 1 0 14 0a7 7 0 1 0-14 0M10 6v4l3 2' },
  queues: { title: 'Queues', show: queues, icon: 'M2 5h16v10H2zM10 5v10M14 5v10' },
  queue: { title: 'Queue', show: queue, under: 'queues' },
  exchanges: { title: 'Exchanges', show: exchanges, icon: 'M10 3l7 7-7 7-7-7z' },
  bindings: { title: 'Bindings', show: bindings, under: 'exchanges' },
  routing: { title: 'Routing', show: routing, icon: 'M2 10h5c4 0 3-6 7-6h4M7 10h11M7 10c4 0 3 6 7 6h4' },
  discards: { title: 'Discards', show: discards, icon: 'M3 5h14M8 5V3h4v2M5 5l1 12h8l1-12' },
  connections: { title: 'Connections', show: connections, icon: 'M3 7h13l-3-3M17 13H4l3 3' },
  channels: { title: 'Channels', show: channels, under: 'connections' },
  links: { title: 'Links', show: links, icon: 'M2 7h5v6H2zM13 7h5v6h-5zM7 10h6' },
  nodes: { title: 'Nodes', show: nodes, tag: 'monitoring', icon: 'M3 3h14v6H3zM3 11h14v6H3zM6 6h1M6 14h1' },
  policies: { title: 'Policies', show: policies, icon: 'M3 6h14M3 14h14M7 3v6M13 11v6' },
  vhosts: { title: 'Virtual hosts', show: vhosts, tag: 'administrator', icon: 'M3 3h6v6H3zM11 3h6v6h-6zM3 11h6v6H3zM11 11h6v6h-6z' },
  users: { title: 'Users', show: users, tag: 'administrator', icon: 'M7 6a3 3 0 1 0 6 0a3 3 0 1 0-6 0M4 17c0-6 12-6 12 0' },
}));
const missing = { title: 'Not found', show: () => [heading('Not found'), empty('The console has no such page.')] };

const chosenVhost = 'trefoil-vhost';

let session; // {user, vhosts, vhost, pulse, pulseAt, urls} while someone is logged in
let page;

// learn asks who the user is, and how the cluster stands.
async function learn(into) {
  const [user, pulse] = await Promise.all([get(['whoami']), get(['pulse'])]);
  for (const node of pulse.nodes) if (node.url) into.urls.set(node.name, node.url);
  return Object.assign(into, { user, pulse, pulseAt: performance.now(), vhosts: pulse.vhosts ?? into.vhosts });
}

async function enter() {
  session = await learn({ vhosts: [], urls: new Map() });
  visit();
}

const shutOutReason = (error) => (error.badLogin ? 'Your login is no longer valid.' : error.message);

function leave(reason) {
  page?.close();
  [page, session] = [];
  forgetLogin();
  sessionStorage.removeItem(chosenVhost);
  document.title = 'Log in · Trefoil';
  fill(document.body, login(enter, reason));
  document.querySelector('input').focus();
}

function visit() {
  if (!session) return;
  const [, pageName = '', query = ''] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const { title, show, under = pageName } = pages.get(pageName) ?? missing;
  const [main, aside] = [h('main', { tabindex: -1, 'aria-busy': 'true' }), h('aside', {})];
  page?.close();
  session.vhost = session.vhosts.find((vhost) => vhost === sessionStorage.getItem(chosenVhost));
  const mine = new Page(pageName, Object.fromEntries(new URLSearchParams(query)), session);
  const drawn = () => JSON.stringify([mine.user, mine.vhosts]);
  page = mine;
  page.live(async () => {
    const before = drawn();
    await learn(session).catch((error) => (error.shutOut && page === mine ? leave(shutOutReason(error)) : Promise.reject(error)));
    if (drawn() !== before && session && page === mine) fill(aside, sidebar(under));
  });
  document.title = `${title} · Trefoil`;
  fill(aside, sidebar(under));
  fill(main, watch(page, session, main), show(page));
  fill(document.body, aside, main, toasts);
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  page.refresh();
}

function sidebar(current) {
  const link = ([pageName, { title, icon, tag }]) => icon && (!tag || page.can(tag)) &&
    h('a', { href: address(pageName), 'aria-current': pageName === current && 'page' },
      svg('svg', { viewBox: '0 0 20 20', 'aria-hidden': 'true' }, svg('path', { d: icon })), title);
  const choices = [...new Set([...session.vhosts, page.vhost ?? []].flat())]; // The chosen one may have been deleted.
  return [
    h('a', { class: 'brand', href: address('') }, h('img', { src: 'console/logo.svg', alt: '' }), 'Trefoil'),
    choices.length > 1 &&
      labelled('Virtual host', select({ id: 'vhost', onchange: chooseVhost }, [['', 'All'], ...choices.map((vhost) => [vhost])], page.vhost)),
    h('nav', { 'aria-label': 'Pages' }, [...pages].map(link)),
    h('div', { class: 'account' }, name(session.user.name), button('Log out', () => leave())),
  ];
}

function chooseVhost({ target }) {
  sessionStorage.setItem(chosenVhost, target.value);
  history.replaceState(null, '', address(pages.get(page.name)?.under ?? page.name));
  visit();
  document.getElementById('vhost').focus();
}

addEventListener('hashchange', visit);
document.addEventListener('visibilitychange', () => document.hidden || page?.refresh());
addEventListener('keydown', (event) => {
  const field = document.querySelector('main input[type=search]');
  if (event.key !== '/' || !field || event.target.closest('input:not([type=checkbox]), textarea, select, dialog')) return;
  event.preventDefault();
  field.focus();
});

arrive().then(() => (hasLogin() ? enter() : leave())).catch((error) => leave(shutOutReason(error)));
