// Draws what can be reached from one exchange as a tree of nested lists. The style sheet adds the lines.

import { exchangeInPath, get } from './api.js';
import { h } from './dom.js';
import { count } from './format.js';
import { isAboutHeaders } from './misses.js';
import { exchangeLink, queueLink } from './parts.js';
import { compared, fields, key } from './text.js';

// The map has the first bindings of the nearest exchanges, and besides those whatever a key matches or nearly matches.
const bindingsPerExchange = 25;
const maxExchanges = 20;
const maxBranches = 200;

// survey returns, for each exchange near the root, {links, unlisted}. A link has the shape of a step of an explained path.
export async function survey(vhost, root, exchanges) {
  const found = new Map();
  for (let level = [root]; level.length > 0;) {
    await Promise.all(level.map(async (source) => {
      const exchangesFirst = { page: 1, page_size: bindingsPerExchange, sort: 'destination_type' };
      const list = await get(['exchanges', vhost, exchangeInPath(source), 'bindings', 'source'], exchangesFirst);
      const links = list.items.map((binding) => ({ ...binding, binding_key: binding.routing_key }));
      const alternate = exchanges.get(source)?.arguments['alternate-exchange'];
      if (exchanges.has(alternate)) links.push({ source, destination: alternate, destination_type: 'exchange', alternate: true });
      found.set(source, { links, unlisted: list.total_count - list.item_count });
    }));
    const onward = level.flatMap((source) => found.get(source).links).filter((link) => link.destination_type === 'exchange');
    level = [...new Set(onward.map((link) => link.destination))].filter((next) => !found.has(next)).slice(0, maxExchanges - found.size);
  }
  return found;
}

const sortedFields = (table) => Object.entries(table ?? {}).sort(([a], [b]) => (a < b ? -1 : 1));
const branchOf = (link) => JSON.stringify([link.destination_type, link.destination]);
const identity = (link) => JSON.stringify([link.source, branchOf(link), link.alternate ? null : [link.binding_key, sortedFields(link.arguments)]]);

// draw takes the survey, and the explanation of a routing key if there is one.
export function draw({ vhost, root, exchanges, surveyed, routingKey, explanation }) {
  const links = new Map([...surveyed.values()].flatMap((exchange) => exchange.links).map((link) => [identity(link), link]));
  for (const miss of explanation?.near_misses ?? []) links.set(identity(miss), { ...miss, tone: 'near' });
  for (const step of explanation?.steps ?? []) links.set(identity(step), { ...step, tone: 'lit' });
  const bySource = Map.groupBy(links.values(), (link) => link.source);
  const toneOf = (group) => ['lit', 'near'].find((tone) => group.some((link) => link.tone === tone)) ?? '';
  const leadsToMiss = new Set(explanation?.near_misses?.map((miss) => miss.source));
  const litTargets = new Set([...links.values()].filter((link) => link.tone === 'lit').map(branchOf));
  const expanded = new Set();

  function label(link) {
    if (link.alternate) return h('span', { class: `label ${link.tone ?? ''}` }, 'if nothing matches');
    const type = exchanges.get(link.source)?.type;
    const keyText = link.tone === 'near' && !isAboutHeaders(link) ? compared(routingKey, link.binding_key)[1] : key(link.binding_key);
    return h('span', { class: `label ${link.tone ?? ''}` }, type === 'fanout' ? 'any key' : type !== 'headers' && keyText, fields(link.arguments),
      link.tone && h('span', { class: 'unseen' }, link.tone === 'lit' ? ' (matches)' : ' (near miss)'));
  }

  function branch(group) {
    const [{ destination, destination_type: kind }] = group;
    // An exchange is opened once, and under the branch that the key takes if there is one.
    const open = kind === 'exchange' && !expanded.has(destination) && (toneOf(group) === 'lit' || !litTargets.has(branchOf(group[0])));
    const tone = toneOf(group) || (open && leadsToMiss.has(destination) ? 'near' : '');
    return h('li', { class: tone, 'data-key': branchOf(group[0]) }, h('div', { class: 'wire' }, group.map(label)), kind === 'queue'
      ? h('div', { class: `stop queue ${tone}` }, h('small', {}, 'queue'), queueLink(vhost, destination))
      : exchange(destination, tone, open));
  }

  function exchange(source, tone, open) {
    if (open) expanded.add(source);
    const own = open ? bySource.get(source) ?? [] : [];
    const groups = [...Map.groupBy(own, branchOf).values()];
    const known = surveyed.get(source);
    const hidden = (open && known ? known.unlisted + known.links.length - own.length : 0) + groups.slice(maxBranches).flat().length;
    const note = !open ? 'drawn elsewhere' : !known ? 'open it for its bindings' : own.length === 0 && 'no bindings';
    return h('div', { class: 'fork' },
      h('div', { class: `stop exchange ${tone}` }, h('small', {}, `${exchanges.get(source)?.type ?? ''} exchange`, note && ` · ${note}`),
        exchangeLink(vhost, source, explanation && routingKey)),
      groups.length > 0 && h('ul', {}, groups.slice(0, maxBranches).map(branch),
        hidden > 0 && h('li', {}, h('div', { class: 'wire' }, h('span', { class: 'label' }, `${count(hidden)} more bindings`)))));
  }

  return h('div', { class: `map ${explanation ? 'explained' : ''}`, tabindex: 0, role: 'group', 'aria-label': 'Routing map' },
    exchange(root, explanation?.steps.length > 0 ? 'lit' : '', true));
}

// These follow the style sheet: the first stop with the map's padding, and each further level, in rem.
const rootWidth = 13.5;
const levelWidth = 24.25;

// orient has the tree in a frame grow downwards if it would not fit across.
export function orient(frame) {
  let levels = 0;
  while (frame.querySelector('ul '.repeat(levels + 1))) levels++;
  frame.classList.toggle('downward', (rootWidth + levels * levelWidth) * parseFloat(getComputedStyle(document.documentElement).fontSize) > frame.clientWidth);
}
