// One message of the browser: a line that opens to its history, properties and body.

import { fill, h } from './dom.js';
import { bytes, duration, moment, plural, words } from './format.js';
import { badge, button, exchangeLink, facts, muted, queueLink } from './parts.js';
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

function body(message, loadMore) {
  const hex = message.payload_encoding === 'hex';
  const json = !hex && indented(message.payload);
  const text = h('pre', { tabindex: 0, class: hex && 'hex' }, hex ? hexDump(message.payload) : bodyText(json || message.payload));
  const asSent = ({ target }) => fill(text, bodyText(target.checked ? message.payload : json));
  const section = h('div', {},
    h('h3', {}, 'Body ', muted(bytes(message.payload_bytes), hex && ', binary', message.truncated && ', only its start is shown'),
      json && h('label', { class: 'check' }, h('input', { type: 'checkbox', onchange: asSent }), 'As sent')),
    text,
    message.truncated && loadMore && button('Show more', async ({ target }) => {
      await loadMore().then((longer) => section.replaceWith(body(longer)), (error) => fill(target, error.message));
    }));
  return section;
}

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
        message.returns > 0 && ['returned', plural(message.returns, 'time')],
        ...Object.entries(properties).map(([property, content]) => [words(property), value(content)]),
      ]),
      plainHeaders.length > 0 && [h('h3', {}, 'Headers'), facts(plainHeaders.map(([header, content]) => [name(header), value(content)]))]),
    body(message, loadMore));
}

function stateOf(message) {
  if (message.state === 'delayed') return badge(`due in ${duration(message.due_in)}`, 'notice');
  return message.state !== 'ready' && badge(message.state, 'warning');
}

// messageRow has a checkbox whose value is the message's id. loadMore fetches the message with more of its body.
export function messageRow(vhost, message, loadMore) {
  const deaths = deathsOf(message);
  const start = message.payload.slice(0, previewLength).toWellFormed();
  const preview = message.payload_encoding === 'hex' ? start.replace(/../g, '$& ') : bodyText(start);
  const details = h('details', { ontoggle: () => details.children.length === 1 && details.append(contents(vhost, message, deaths, loadMore)) },
    h('summary', {},
      key(message.routing_key),
      h('code', { class: 'preview' }, h('bdi', {}, preview)),
      h('span', { class: 'marks' }, causes.has(deaths[0]?.reason) && badge(words(deaths[0].reason), 'critical'), stateOf(message),
        muted(`${bytes(message.payload_bytes)} · ${duration(message.age)}`))));
  return h('li', {}, h('input', { type: 'checkbox', value: message.id, 'aria-label': `Select message ${message.id}` }), details);
}
