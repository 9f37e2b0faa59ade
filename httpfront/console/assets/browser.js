// The message browser. Its list does not refresh itself, so a selection stays put, and it says how old it is.

import { call, keepDigits } from './api.js';
import { matching, remove, replay, ticked } from './bulk.js';
import { fill, h } from './dom.js';
import { count, duration, plural, sentence } from './format.js';
import { messageRow } from './message.js';
import { afterTyping, button, input, muted, select, ticking } from './parts.js';
import { filterOf, queryOf, typedAs } from './search.js';

const pageSize = 25;
// The node bounds each step of a search. After this many without a full page, we ask whether to go on.
const maxSteps = 20;
// How much of each body is fetched at first, and on request.
const firstBytes = 4096;
const mostBytes = 256 * 1024;

const states = [['', 'Any state'], ['ready', 'Ready'], ['waiting', 'Waiting'], ['delayed', 'Delayed'], ['unacknowledged', 'Unacknowledged'], ['parked', 'Parked']];

export function browser(page, vhost, queue) {
  const path = ['queues', vhost, queue];
  const browse = (filter, query) => call('GET', [...path, 'messages'], { query, exact: queryOf(filter), reviver: keepDigits });
  const text = (field, placeholder, type) => input({ name: field, type, placeholder, 'aria-label': placeholder, value: page.query[field] });
  const typed = () => Object.fromEntries(new FormData(form));
  const searchSoon = afterTyping(() => form.isConnected && !current() && reload());
  const form = h('form', { class: 'bar search', oninput: () => { showTools(); searchSoon(); }, onsubmit: (event) => { event.preventDefault(); reload(); } },
    text('from', 'From offset, age or time'), text('body', 'Body contains', 'search'), text('routing_key', 'Routing key'), text('header', 'Header: value'),
    text('message_id', 'Message id'), text('correlation_id', 'Correlation id'), text('order_key', 'Order key'), text('tenant', 'Tenant'),
    select({ name: 'state', 'aria-label': 'State', onchange: reload }, states, page.query.state), h('button', {}, 'Search'));
  const list = h('ul', { class: 'messages', onchange: showTools });
  const all = h('input', { type: 'checkbox', onchange: selectAll });
  const [replayButton, removeButton] = [button('', () => begin(replay)), button('', () => begin(remove), 'danger')];
  const tools = h('div', { class: 'bar', hidden: true },
    h('label', { class: 'check' }, all, 'Select all shown'), h('div', { class: 'actions' }, replayButton, removeButton));
  const progress = h('span', { role: 'status' });
  const more = button('Show more', () => load(search));
  const skipped = h('div', { class: 'skipped', role: 'alert' });
  let search; // {filter, rows, after, scanned, busy, at} of the list that is shown. A row is {message, element, box}.

  // current is whether the list answers what stands in the form.
  const current = () => JSON.stringify(filterOf(typed())) === JSON.stringify(search.filter);
  const selectable = () => search.rows.filter(({ box }) => box);
  const selected = () => selectable().filter(({ box }) => box.checked);
  const filtered = () => Object.keys(search.filter).length > 0;
  const messagesOf = (rows) => rows.map(({ message }) => message);
  const showError = (error) => fill(progress, h('span', { class: 'error' }, sentence(error.message)));

  function selectAll() {
    for (const { box } of selectable()) box.checked = all.checked;
    showTools();
  }

  function showTools() {
    const chosen = selected().length;
    const scope = chosen > 0 ? `${count(chosen)} selected` : filtered() ? 'all matches' : 'all';
    all.checked = chosen > 0 && chosen === selectable().length;
    tools.hidden = selectable().length === 0;
    for (const [control, verb] of [[replayButton, 'Replay'], [removeButton, 'Remove']]) {
      fill(control, `${verb} ${scope}`);
      control.disabled = search.busy || !current();
    }
  }

  function showProgress() {
    const { rows, scanned, at } = search;
    fill(progress, muted(filtered() ? `${count(rows.length)} found among ${plural(scanned, 'message')}` : `${plural(rows.length, 'message')} shown`,
      ticking(() => `, as of ${duration(performance.now() - at)} ago`), '. Looking changes nothing.'));
  }

  function reload() {
    search = { filter: filterOf(typed()), rows: [], scanned: 0, at: performance.now() };
    page.remember(typed());
    fill(list);
    fill(skipped);
    more.hidden = true;
    load(search);
  }

  async function longer(id) {
    const { items } = await browse({}, { id, truncate: mostBytes });
    if (items.length === 0) throw new Error('It has left the queue');
    return items[0];
  }

  // working keeps the buttons off while the node is asked about the list.
  async function working(mine, work) {
    if (mine.busy) return;
    mine.busy = true;
    showTools();
    await work().then(() => mine === search && showProgress(), (error) => mine === search && showError(error));
    mine.busy = false;
    showTools();
  }

  const load = (mine) => working(mine, async () => {
    fill(progress, muted('Searching…'));
    for (let step = 0, found = 0; step < maxSteps && found < pageSize && mine.after !== null; step++) {
      const answer = await browse(mine.filter, { after: mine.after, limit: pageSize - found, truncate: firstBytes });
      if (mine !== search) return;
      const rows = answer.items.map((message) => ({ message, ...messageRow(vhost, message, () => longer(message.id)) }));
      list.append(...rows.map(({ element }) => element));
      mine.rows.push(...rows);
      found += rows.length;
      mine.after = answer.next;
      mine.scanned += answer.scanned;
      more.hidden = !mine.after;
      fill(more, filtered() ? 'Search further' : 'Show more');
    }
  });

  // begin acts on the selection, or else on all that the search matches, also beyond what is shown.
  function begin(act) {
    const [mine, chosen] = [search, selected()];
    if (chosen.length > 0) return act(path, ticked(messagesOf(chosen)), (stayed) => conclude(chosen, stayed));
    const wanted = () => mine === search && current() && form.isConnected;
    return working(mine, async () => {
      const target = await matching(path, mine.filter, messagesOf(selectable()), (soFar) => {
        fill(progress, muted(`Counting: ${count(soFar)} so far…`));
        return wanted();
      });
      if (wanted() && target.count === 0) throw new Error('None of these messages is in the queue any more.');
      if (wanted()) act(path, target, (stayed) => conclude(undefined, stayed));
    });
  }

  // conclude keeps the ticks of the messages that stayed, or the buttons would come to mean all.
  function conclude(chosen, stayed) {
    if (chosen && stayed && stayed.count === stayed.ids.length) {
      for (const row of chosen.filter(({ message }) => !stayed.ids.includes(message.id))) row.element.remove();
      search.rows = search.rows.filter(({ element }) => element.isConnected);
      showProgress();
      showTools();
    }
    if (!chosen || search.rows.length === 0) reload();
    fill(skipped, stayed?.count > 0 && [h('strong', {}, `${plural(stayed.count, 'message')} not replayed`), stayed.reasons.map((reason) => h('p', {}, sentence(reason)))]);
    page.refresh();
  }

  // offer shows the fields that only some queues can be searched by.
  function offer(fields) {
    for (const [field, has] of Object.entries(fields)) form.elements[field].hidden = !has && !form.elements[field].value;
  }

  function searchFor(field, wanted) {
    for (const control of form.elements) if (control.name) control.value = control.name === field ? typedAs(wanted) : '';
    reload();
    form.scrollIntoView({ block: 'center' });
  }

  offer({ order_key: false, tenant: false, from: false });
  reload();
  return { reload, offer, searchFor, element: h('section', { class: 'card' }, h('h2', {}, 'Messages'), form, skipped, tools, list, h('footer', { class: 'bar' }, progress, more)) };
}
