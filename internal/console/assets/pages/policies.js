import { call, get, put } from '../api.js';
import { ask } from '../dialog.js';
import { h, update } from '../dom.js';
import { button, card, heading, input, labelled, parseObject, select } from '../parts.js';
import { pagedTable, table } from '../table.js';
import { fields, key, name } from '../text.js';

const targets = ['queues', 'exchanges', 'all', 'classic_queues', 'quorum_queues'];

const columns = (page) => [
  { title: 'Name', cell: (policy) => [name(policy.name), h('p', {}, key(policy.pattern))] },
  page.manyVhosts && { title: 'Virtual host', minor: true, cell: (policy) => name(policy.vhost) },
  { title: 'Applies to', minor: true, cell: (policy) => policy['apply-to'] },
  { title: 'Definition', cell: (policy) => fields(policy.definition) },
  { title: 'Priority', numeric: true, minor: true, cell: (policy) => policy.priority },
];

export default function policies(page) {
  const done = (text) => {
    page.refresh();
    return text;
  };

  const edit = (policy) => ask({
    title: policy ? ['Change ', name(policy.name)] : 'Add a policy',
    verb: 'Save',
    content: [
      !policy && labelled('Name', input({ name: 'name', required: true })),
      !policy && labelled('Virtual host', select({ name: 'vhost' }, page.vhosts.map((vhost) => [vhost]), page.vhost)),
      labelled('Pattern', input({ name: 'pattern', value: policy?.pattern, placeholder: '^orders\\.', required: true })),
      labelled('Applies to', select({ name: 'apply-to' }, [...new Set([policy?.['apply-to'] ?? targets[0], ...targets])].map((target) => [target]))),
      labelled('Priority', input({ name: 'priority', type: 'number', value: policy?.priority ?? 0 }), 'Of the policies that match, only the highest applies.'),
      labelled('Definition', h('textarea', { name: 'definition', rows: 4, spellcheck: 'false', placeholder: '{"max-length": 100000}' },
        policy && JSON.stringify(policy.definition, null, 2))),
    ],
    async act(form) {
      const path = ['policies', policy?.vhost ?? form.get('vhost'), policy?.name ?? form.get('name')];
      const taken = !policy && await get(path).catch((error) => (error.status === 404 ? false : Promise.reject(error)));
      if (taken) throw new Error('A policy of that name exists.');
      await put(path, {
        pattern: form.get('pattern'), 'apply-to': form.get('apply-to'), priority: Number(form.get('priority')),
        definition: parseObject('The definition', form.get('definition')),
      });
      return done('Saved the policy.');
    },
  });

  const remove = (policy) => ask({
    title: ['Delete ', name(policy.name), '?'],
    content: h('p', {}, 'What it set stops applying at once.'),
    verb: 'Delete policy',
    danger: true,
    act: () => call('DELETE', ['policies', policy.vhost, policy.name]).then(() => done('Deleted the policy.')),
  });

  const operator = h('div', {});
  page.live(async () => {
    const all = await get(['operator-policies', page.vhost]);
    update(operator, all.length > 0 && card('Operator policies', table(columns(page), all)));
  });

  const mayChange = page.can('policymaker');
  const changes = { title: '', numeric: true, cell: (policy) => [button('Edit', () => edit(policy), 'small'), button('Delete', () => remove(policy), 'danger small')] };
  return [
    heading('Policies', mayChange && button('Add a policy', () => edit(), 'primary')),
    pagedTable(page, { path: ['policies', page.vhost], noun: 'policies', columns: [...columns(page), mayChange && changes] }),
    operator,
  ];
}
