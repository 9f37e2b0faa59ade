// Tables. A column is {title, cell(row), numeric, sort: the API's field, minor: left out on a phone}.

import { get } from './api.js';
import { h, update } from './dom.js';
import { count } from './format.js';
import { afterTyping, empty, input, muted } from './parts.js';

const pageSize = 50;

const classOf = (column) => [column.numeric && 'numeric', column.minor && 'minor'].filter(Boolean).join(' ');

export function table(columns, rows, whenEmpty, head = (column) => h('th', { class: classOf(column) }, column.title)) {
  if (rows.length === 0) return empty(whenEmpty);
  const shown = columns.filter(Boolean);
  return h('div', { class: 'scroll' }, h('table', {},
    h('thead', {}, h('tr', {}, shown.map(head))),
    h('tbody', {}, rows.map((row) => h('tr', {}, shown.map((column) => h('td', { class: classOf(column) }, column.cell(row))))))));
}

// pagedTable is a live list that the node filters, sorts and cuts into pages. Its state is kept in the address.
// Without a sort in the address the node's own order holds. extend may add to the rows before they are shown.
export function pagedTable(page, { path, columns, noun, by = 'name', extend }) {
  const { query } = page;
  const body = h('div', {});
  const change = (changes) => {
    page.remember({ page: '', ...changes });
    page.refresh();
  };
  const filter = input({
    type: 'search', value: query.filter, placeholder: `Filter ${noun} by ${by}`, 'aria-label': `Filter ${noun} by ${by}`,
    oninput: afterTyping(() => change({ filter: filter.value })),
  });

  function head(column) {
    if (!column.sort) return h('th', { class: classOf(column) }, column.title);
    const active = query.sort === column.sort;
    const reverse = active ? !query.reverse : column.numeric;
    return h('th', { class: classOf(column), 'aria-sort': active && (query.reverse ? 'descending' : 'ascending') },
      h('button', { type: 'button', onclick: () => change({ sort: column.sort, reverse: reverse ? 'true' : '' }) }, column.title));
  }

  function pager(list) {
    const first = (list.page - 1) * pageSize;
    // A disabled button would drop the keyboard's focus.
    const step = (label, to) => {
      const possible = to >= 1 && to <= list.page_count;
      return h('button', { type: 'button', 'aria-disabled': !possible && 'true', onclick: () => possible && change({ page: to }) }, label);
    };
    return h('footer', { class: 'bar' }, muted(`${count(first + 1)}–${count(first + list.item_count)} of ${count(list.filtered_count)}`),
      list.page_count > 1 && h('div', { class: 'actions' }, step('Previous', list.page - 1), step('Next', list.page + 1)));
  }

  async function load() {
    try {
      return await get(path, { page: query.page || 1, page_size: pageSize, name: query.filter, sort: query.sort, sort_reverse: query.reverse });
    } catch (error) {
      if (error.kind !== 'page_out_of_range') throw error;
      page.remember({ page: '' }); // The list has shrunk.
      return load();
    }
  }

  page.live(async () => {
    const list = await load();
    await extend?.(list.items);
    update(body, table(columns, list.items, query.filter ? `No ${noun} match.` : `There are no ${noun}.`, head), list.item_count > 0 && pager(list));
  });
  return h('section', { class: 'card' }, h('div', { class: 'bar' }, filter), body);
}
