// Events, in a sentence and in a table.

import { h } from './dom.js';
import { moment, none, plural } from './format.js';
import { badge, muted } from './parts.js';
import { briefVhost, vhostColumn } from './table.js';
import { fields, name } from './text.js';

// notable are the kinds that can explain a bend in a chart.
export const notable = 'node,alarm,policy,definitions,messages,vhost.deleted,exchange.deleted,queue.deleted,queue.purged,queue.paused,queue.resumed,queue.loss';

export const describe = (event) => `${event.kind} ${event.name}${event.user ? ` by ${event.user}` : ''}`;

const tone = ({ kind }) => (/^(node\.down|alarm\.set|queue\.loss)/.test(kind) && 'critical') || (/deleted|purged|removed|failure|timed_out/.test(kind) && 'warning') || '';

const telling = (details) => Object.fromEntries(Object.entries(details).filter(([, value]) => value !== false && JSON.stringify(value) !== '{}'));

export const eventColumns = (page) => [
  { title: 'Time', cell: (event) => moment(event.at) },
  { title: 'Event', cell: (event) => [badge(event.kind, tone(event)), ' ', event.name !== '' && name(event.name), event.vhost && briefVhost(page, event)] },
  { ...vhostColumn(page), sort: undefined, cell: (event) => (event.vhost ? name(event.vhost) : none) },
  { title: 'By', cell: (event) => (event.user || event.address ? [name(event.user ?? ''), h('p', { class: 'muted' }, event.address)] : muted('the broker')) },
  { title: 'Details', minor: true, cell: (event) => [event.messages && h('span', { class: 'field' }, plural(event.messages, 'message')), fields(telling(event.details))] },
];
