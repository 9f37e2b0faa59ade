// One message of the browser: a line that opens to its history, properties and body.

import { fill, h } from './dom.js';
import { bytes, duration, moment, plural, words } from './format.js';
import { badge, button, exchangeLink, facts, muted, queueLink, ticking } from './parts.js';
import { bodyText, key, name, value } from './text.js';

const previewLength = 160;
// maxIndent keeps a body of nothing but brackets from growing with the square of its size.
const maxIndent = 16;

const causes = new Map([
  ['rejected', 'Rejected by a consumer of'],
  ['expired', 'Expired in'],
  ['maxlen', 'Pushed out by the length limit of'],
  ['delivery_limit', 'Reached the delivery limit of'],
]);

// A publisher can put anything in x-death, and what is not a history is shown as a plain header.
function deathsOf(message) {
  const deaths = message.properties.headers?.['x-death'];
  const wellFormed = (death) => typeof death?.queue === 'string' && typeof death.reason === 'string';
  return Array.isArray(deaths) && deaths.every(wellFormed) ? deaths : [];
}

// homeOf is the queue to which a replay returns a message of this queue, if there is one.
export const homeOf = (message, queue) => (message.state === 'parked' ? queue : deathsOf(message)[0]?.queue);

function death(vhost, { reason, queue, count, time, exchange, 'routing-keys': keys }) {
  const sentWith = Array.isArray(keys) ? keys.filter((text) => typeof text === 'string') : [];
  return h('li', {}, causes.get(reason) ?? [name(reason), ' in'], ' ', queueLink(vhost, queue),
    typeof count === 'number' && count > 1 && `, ${plural(count, 'time')}`,
    h('p', { class: 'muted' },
      typeof time === 'number' && `${moment(time * 1000)} · `,
      typeof exchange === 'string' && ['published to ', exchangeLink(vhost, exchange, sentWith[0])],
      sentWith.length > 0 && [' with ', sentWith.map((text) => [key(text), ' '])]));
}

function hexDump(hex) {
  const lines = hex.match(/.{1,32}/g) ?? [];
  return lines.map((line, i) => `${(i * 16).toString(16).padStart(6, '0')}  ${line.match(/../g).join(' ')}`).join('\n');
}

// indented lays out JSON by its tokens, since parsing would round long numbers. Other text gives undefined.
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== 'object') return undefined;
  } catch {
    return undefined;
  }
  let depth = 0;
  const newline = () => `\n${'  '.repeat(Math.min(depth, maxIndent))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') depth--;
    if ('{[,'.includes(token)) return token + newline();
    if ('}]'.includes(token)) return newline() + token;
    return token === ':' ? ': ' : token.trim();
  });
}

// textOf is a body that can be read, if need be with a mark for each byte that is not UTF-8. A binary one gives undefined.
function textOf({ payload, payload_encoding: encoding }) {
  if (encoding !== 'hex') return payload;
  const text = new TextDecoder().decode(Uint8Array.from(payload.match(/../g) ?? [], (pair) => parseInt(pair, 16)));
  return /[\0-\x08\x0e-\x1f]/.test(text) || !/[\p{L}\p{N}]/u.test(text) ? undefined : text;
}

function body(message, loadMore) {
  const readable = textOf(message);
  const hex = readable === undefined;
  const inexact = !hex && message.payload_encoding === 'hex';
  const json = !hex && indented(readable);
  const shown = () => (hex ? hexDump(message.payload) : bodyText(json || readable));
  const text = h('pre', { tabindex: 0, class: hex && 'hex' }, shown());
  const asSent = ({ target }) => fill(text, !target.checked ? shown() : inexact ? hexDump(message.payload) : bodyText(readable));
  const section = h('div', {},
    h('h3', {}, 'Body ', muted(bytes(message.payload_bytes), hex && ', binary', inexact && ', not all UTF-8', message.truncated && ', only its start is shown'),
      (json || inexact) && h('label', { class: 'check' }, h('input', { type: 'checkbox', onchange: asSent }), 'As sent')),
    text,
    message.truncated && loadMore && button('Show more', async ({ target }) => {
      await loadMore().then((longer) => section.replaceWith(body(longer)), (error) => fill(target, error.message));
    }));
  return section;
}

const holder = ({ client_name: client, user, peer_host: host, consumer_tag: tag, held_ms: held }) =>
  [client && [name(client), ' · '], name(user), muted(` at ${host}`, tag && [', as ', name(tag)], `, for ${duration(held)}`)];

function contents(vhost, message, deaths, loadMore) {
  const { headers = {}, ...properties } = message.properties;
  const plainHeaders = Object.entries(headers).filter(([header]) => header !== 'x-death' || deaths.length === 0);
  return h('div', { class: 'contents' },
    h('div', {},
      deaths.length > 0 && [h('h3', {}, 'Why it is here'), h('ol', { class: 'deaths' }, deaths.map((entry) => death(vhost, entry)))],
      h('h3', {}, 'Properties'),
      facts([
        ['id', h('code', {}, message.id)],
        ['exchange', exchangeLink(vhost, message.exchange, message.routing_key)],
        ['routing key', key(message.routing_key)],
        message.order_key !== undefined && ['order key', key(message.order_key)],
        message.tenant !== undefined && ['tenant', key(message.tenant)],
        message.holder && ['held by', holder(message.holder)],
        message.returns > 0 && ['returned', plural(message.returns, 'time')],
        ...Object.entries(properties).map(([property, content]) => [words(property), value(content)]),
      ]),
      plainHeaders.length > 0 && [h('h3', {}, 'Headers'), facts(plainHeaders.map(([header, content]) => [name(header), value(content)]))]),
    body(message, loadMore));
}

// The list is not read again, so a time that has passed says so.
function stateOf(message, elapsed) {
  const due = () => (message.due_in > elapsed() ? `due in ${duration(message.due_in - elapsed())}` : `fell due ${duration(elapsed() - message.due_in)} ago`);
  if (message.state === 'delayed') return badge(ticking(due), 'notice');
  if (message.state === 'waiting') return badge('waiting for its key', 'notice');
  if (message.state === 'parked') return badge(`parked: ${words(message.parked_reason)}`, 'warning');
  return message.state !== 'ready' && badge([message.state, message.holder && [' by ', name(message.holder.client_name ?? message.holder.user)]], 'warning');
}

// messageRow returns {element, box}. A message that a consumer holds has no checkbox. loadMore fetches it with more of its body.
export function messageRow(vhost, message, loadMore) {
  const [deaths, listedAt] = [deathsOf(message), performance.now()];
  const elapsed = () => performance.now() - listedAt;
  const start = textOf(message)?.slice(0, previewLength).toWellFormed();
  const preview = start === undefined ? message.payload.slice(0, previewLength).replace(/../g, '$& ') : bodyText(start);
  const details = h('details', { ontoggle: () => details.children.length === 1 && details.append(contents(vhost, message, deaths, loadMore)) },
    h('summary', {},
      key(message.routing_key),
      h('code', { class: 'preview' }, h('bdi', {}, preview)),
      h('span', { class: 'marks' }, causes.has(deaths[0]?.reason) && badge(words(deaths[0].reason), 'critical'), message.offset == null ? stateOf(message, elapsed) : badge(`offset ${message.offset}`),
        muted(`${bytes(message.payload_bytes)} · `, ticking(() => duration(message.age + elapsed()))))));
  const box = message.state !== 'unacknowledged' && message.offset == null && h('input', { type: 'checkbox', value: message.id, 'aria-label': `Select message ${message.id}` });
  return { element: h('li', {}, box, details), box };
}
