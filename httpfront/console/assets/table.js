// Tables. A column is {title, cell(row), numeric, sort: the API's field, minor: left out on a phone,
// when(): whether it is shown, falls: what it shows falls as that field rises}.

import { get } from './api.js';
import { h, update } from './dom.js';
import { count } from './format.js';
import { afterTyping, empty, input, muted } from './parts.js';
import { name } from './text.js';

const pageSize = 50;

const classOf = (column) => [column.numeric && 'numeric', column.minor && 'minor'].filter(Boolean).join(' ');

const plainHead = (column) => h('th', { class: classOf(column) }, column.title);

// id gives what tells a row from all others, so that its buttons and the focus stay with it.
export function table(columns, rows, whenEmpty, { head = plainHead, id = (row) => [row.vhost, row.name] } = {}) {
  if (rows.length === 0) return empty(whenEmpty);
  const shown = columns.filter((column) => column.when?.() ?? true);
  const cells = (row) => shown.map((column) => h('td', { class: classOf(column), 'data-key': column.title }, column.cell(row)));
  return h('div', { class: 'scroll' }, h('table', {},
    h('thead', {}, h('tr', {}, shown.map(head))),
    h('tbody', {}, rows.map((row) => h('tr', { 'data-key': JSON.stringify(id(row)) }, cells(row))))));
}

// vhostColumn says where each thing is, if that is not obvious. On a phone, briefVhost does.
export const vhostColumn = (page) => ({ title: 'Virtual host', sort: 'vhost', minor: true, when: () => page.manyVhosts, cell: (row) => name(row.vhost) });
export const briefVhost = (page, row) => page.manyVhosts && h('small', { class: 'brief' }, 'in ', name(row.vhost));

// pagedTable is a live list that the node filters, sorts and cuts into pages. Its state is kept in the address.
// Without a sort in the address the node's own order holds. extend may add to the rows before they are shown.
export function pagedTable(page, { path, parameters, columns, noun, by = 'name', fields, id, extend }) {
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
    if (!column.sort) return plainHead(column);
    const active = query.sort === column.sort;
    const reverse = active ? !query.reverse : column.numeric && !column.falls;
    return h('th', { class: classOf(column), 'aria-sort': active && (Boolean(query.reverse) === Boolean(column.falls) ? 'ascending' : 'descending') },
      h('button', { type: 'button', onclick: () => change({ sort: column.sort, reverse: reverse ? 'true' : '' }) }, column.title));
  }

  function turn(to) {
    change({ page: to });
    section.scrollIntoView();
  }

  function pager(list) {
    const first = (list.page - 1) * pageSize;
    // A disabled button would drop the keyboard's focus.
    const step = (label, to) => {
      const possible = to >= 1 && to <= list.page_count;
      return h('button', { type: 'button', 'aria-disabled': !possible && 'true', onclick: () => possible && turn(to) }, label);
    };
    return h('footer', { class: 'bar' }, muted(`${count(first + 1)}–${count(first + list.item_count)} of ${count(list.filtered_count)}`),
      list.page_count > 1 && h('div', { class: 'actions' }, step('Previous', list.page - 1), step('Next', list.page + 1)));
  }

  async function load() {
    try {
      return await get(path, {
        ...parameters, page: query.page || 1, page_size: pageSize, name: query.filter?.trim(), filter_by: fields, sort: query.sort, sort_reverse: query.reverse,
      });
    } catch (error) {
      if (error.kind !== 'page_out_of_range') throw error;
      page.remember({ page: '' }); // The list has shrunk.
      return load();
    }
  }

  page.live(async () => {
    const list = await load();
    await extend?.(list.items);
    const whenEmpty = query.filter ? `No ${noun} match.` : `There are no ${noun} that you can see.`;
    update(body, table(columns, list.items, whenEmpty, { head, id }), list.item_count > 0 && pager(list));
  });
  const section = h('section', { class: 'card' }, h('div', { class: 'bar' }, filter), body);
  return section;
}
