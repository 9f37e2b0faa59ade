// The message browser: search, replay and remove. Its list does not refresh itself, so a selection stays put.

import { call, keepDigits, post } from './api.js';
import { ask } from './dialog.js';
import { fill, h } from './dom.js';
import { count, plural, sentence } from './format.js';
import { messageRow } from './message.js';
import { button, input, labelled, muted, select } from './parts.js';
import { name } from './text.js';

const pageSize = 25;
// The node bounds each step of a search. After this many without a full page, we ask whether to go on.
const maxSteps = 20;
// How much of each body is fetched at first, and on request.
const firstBytes = 4096;
const mostBytes = 256 * 1024;

const states = [['', 'Any state'], ['ready', 'Ready'], ['delayed', 'Delayed'], ['unacknowledged', 'Unacknowledged']];

// asFilter turns the search into what remove and replay take.
function asFilter({ contains, routing_key, header, state }) {
  const [, headerName, headerValue = null] = header.match(/^([^:]*)(?::(.*))?$/s);
  const filter = { contains, routing_key, state, headers: header && { [headerName]: headerValue } };
  return Object.fromEntries(Object.entries(filter).filter(([, wanted]) => wanted));
}

export function browser(page, vhost, queue) {
  const path = ['queues', vhost, queue];
  const browse = (query) => call('GET', [...path, 'messages'], { query, reviver: keepDigits });
  const text = (field, placeholder, type) => input({ name: field, type, placeholder, 'aria-label': placeholder, value: page.query[field] });
  const form = h('form', { class: 'bar search', onsubmit: (event) => { event.preventDefault(); reload(); } },
    text('contains', 'Body contains', 'search'), text('routing_key', 'Routing key'), text('header', 'Header, or name:value'),
    select({ name: 'state', 'aria-label': 'State', onchange: reload }, states, page.query.state), h('button', {}, 'Search'));
  const list = h('ul', { class: 'messages', onchange: showSelection });
  const all = h('input', { type: 'checkbox', onchange: selectAll });
  const [replayButton, removeButton] = [button('', replay), button('', remove, 'danger')];
  const tools = h('div', { class: 'bar', hidden: true },
    h('label', { class: 'check' }, all, 'Select all shown'), h('div', { class: 'actions' }, replayButton, removeButton));
  const progress = h('span', { role: 'status' });
  const more = button('Show more', () => load(search));
  const skipped = h('div', { class: 'skipped', role: 'alert' });
  let search; // {query, after, scanned, busy} of the list that is shown

  const boxes = () => [...list.querySelectorAll(':scope > li > input')];
  const selected = () => boxes().filter((box) => box.checked).map((box) => box.value);
  const filtered = () => Object.values(search.query).some(Boolean);

  function selectAll() {
    for (const box of boxes()) box.checked = all.checked;
    showSelection();
  }

  function showSelection() {
    const chosen = selected().length;
    const scope = chosen > 0 ? `${count(chosen)} selected` : filtered() ? 'all matches' : 'all';
    all.checked = chosen > 0 && chosen === list.children.length;
    tools.hidden = list.children.length === 0;
    fill(replayButton, `Replay ${scope}`);
    fill(removeButton, `Remove ${scope}`);
  }

  function reload() {
    search = { query: Object.fromEntries(new FormData(form)), scanned: 0 };
    page.remember(search.query);
    fill(list);
    fill(skipped);
    more.hidden = true;
    showSelection();
    load(search);
  }

  async function longer(id) {
    const { items } = await browse({ id, truncate: mostBytes });
    if (items.length === 0) throw new Error('It has left the queue');
    return items[0];
  }

  async function load(mine) {
    if (mine.busy) return;
    mine.busy = true;
    fill(progress, muted('Searching…'));
    try {
      for (let step = 0, found = 0; step < maxSteps && found < pageSize && mine.after !== null; step++) {
        const answer = await browse({ ...mine.query, after: mine.after, limit: pageSize - found, truncate: firstBytes });
        if (mine !== search) return;
        list.append(...answer.items.map((message) => messageRow(vhost, message, () => longer(message.id))));
        found += answer.items.length;
        mine.after = answer.next;
        mine.scanned += answer.scanned;
      }
      const shown = list.children.length;
      fill(progress, muted(filtered() ? `${count(shown)} found among ${plural(mine.scanned, 'message')}.` : `${plural(shown, 'message')} shown.`, ' Looking changes nothing.'));
    } catch (error) {
      if (mine !== search) return;
      fill(progress, h('span', { class: 'error' }, sentence(error.message)));
    }
    mine.busy = false;
    more.hidden = !mine.after;
    fill(more, filtered() ? 'Search further' : 'Show more');
    showSelection();
  }

  // target is the selection, or else all that the search matches, also beyond what is shown.
  function target() {
    const ids = selected();
    if (ids.length > 0) return { words: plural(ids.length, 'message'), request: { ids } };
    return { words: filtered() ? 'every message that matches' : 'every message', request: { filter: asFilter(search.query) } };
  }

  // repeat goes through the node's bounded steps, until the end or until the dialog is closed.
  async function repeat(verb, request, wanted, tally) {
    try {
      for (let after; after !== null && wanted();) {
        const answer = await post([...path, verb], { ...request, after });
        tally(answer);
        after = answer.next;
      }
    } finally {
      reload();
      page.refresh();
    }
  }

  function remove() {
    const { words, request } = target();
    const note = h('p', {}, 'Removed messages are gone for good, and are counted as discards.');
    ask({
      title: [`Remove ${words} from `, name(queue), '?'], content: note, verb: 'Remove', danger: true,
      async act(_, wanted) {
        let removed = 0;
        await repeat('remove', request, wanted, (answer) => fill(note, `Removed ${count(removed += answer.removed)} so far.`));
        return `Removed ${plural(removed, 'message')}.`;
      },
    });
  }

  function replay() {
    const { words, request } = target();
    const note = h('p', {}, 'A message leaves this queue only once its destination has stored it.');
    ask({
      title: `Replay ${words}?`, verb: 'Replay',
      content: [note, labelled('To queue', input({ name: 'queue' }), 'Leave it empty to return each message to the queue in which it died.')],
      async act(answers, wanted) {
        let [replayed, left, reasons] = [0, 0, new Set()];
        await repeat('replay', { ...request, queue: answers.get('queue') || undefined }, wanted, (answer) => {
          fill(note, `Replayed ${count(replayed += answer.replayed)} so far.`);
          left += answer.skipped_count;
          answer.skipped?.forEach(({ reason }) => reasons.add(reason));
        });
        fill(skipped, left > 0 && [h('strong', {}, `${plural(left, 'message')} not replayed`), [...reasons].map((reason) => h('p', {}, sentence(reason)))]);
        return `Replayed ${plural(replayed, 'message')}.`;
      },
    });
  }

  reload();
  return { reload, element: h('section', { class: 'card' }, h('h2', {}, 'Messages'), form, skipped, tools, list, h('footer', { class: 'bar' }, progress, more)) };
}
