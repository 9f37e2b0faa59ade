import { call, find, get, put, unchanged } from '../api.js';
import { ask, toast } from '../dialog.js';
import { h, update } from '../dom.js';
import { sentence } from '../format.js';
import { refreshed, vhostField } from '../forms.js';
import { button, card, facts, heading, input, labelled, parseObject, select } from '../parts.js';
import { briefVhost, pagedTable, table, vhostColumn } from '../table.js';
import { fields, key, name } from '../text.js';

const example = '{"max-length": 100000}';

const keys = {
  'max-length': 'Ready messages at most',
  'max-length-bytes': 'Bytes in their bodies at most',
  overflow: '"drop-head", "reject-publish" or "reject-publish-dlx"',
  'message-ttl': 'Milliseconds until a message expires',
  expires: 'Milliseconds until an unused queue is deleted',
  'dead-letter-exchange': 'Where dead letters go',
  'dead-letter-routing-key': 'Their key there',
  'delivery-limit': 'Returns after which a message dies',
  'consumer-timeout': 'Milliseconds for an acknowledgement',
  'delayed-retry-type': '"all", "failed", "returned" or "disabled"',
  'delayed-retry-min': 'Milliseconds before the first retry',
  'delayed-retry-max': 'Milliseconds before any retry at most',
  'delayed-retry-multiplier': 'By how much the pause grows',
  'message-deduplication': 'true drops repeats of a key',
  'cache-size': 'Keys remembered for that',
  'cache-ttl': 'Milliseconds for which they are',
  'order-by': '"routing-key" or "header:NAME": one message of each at a time',
  'share-by': 'The same: what tenants are, which take turns',
  'share-limit': 'Unacknowledged messages of a tenant at most',
  'alternate-exchange': 'Where an exchange sends what matches nothing',
  'federation-upstream': 'The upstream to draw from',
  'federation-upstream-set': 'A set of them, or "all"',
};

const targets = ['queues', 'exchanges', 'all', 'classic_queues', 'quorum_queues', 'streams'];

const columns = (page) => [
  { title: 'Name', cell: (policy) => [name(policy.name), h('p', {}, key(policy.pattern)), briefVhost(page, policy)] },
  vhostColumn(page),
  { title: 'Applies to', minor: true, cell: (policy) => policy['apply-to'] },
  { title: 'Definition', cell: (policy) => fields(policy.definition) },
  { title: 'Priority', numeric: true, minor: true, cell: (policy) => policy.priority },
];

export default function policies(page) {
  const pathOf = (policy) => ['policies', policy.vhost, policy.name];
  // A form opens on the present state, not on the list's.
  const opening = (open, policy) => () => get(pathOf(policy)).then(open, (error) => toast(sentence(error.message)));

  const edit = (policy) => ask({
    title: policy ? ['Change ', name(policy.name), ' in ', name(policy.vhost)] : 'Add a policy',
    verb: 'Save',
    content: [
      !policy && labelled('Name', input({ name: 'policy', required: true })),
      !policy && vhostField(page),
      labelled('Pattern', input({ name: 'pattern', value: policy?.pattern, placeholder: '^orders\\.', required: !policy }), 'A regular expression for names, such as .* for all.'),
      labelled('Applies to', select({ name: 'apply-to' }, [...new Set([policy?.['apply-to'] ?? targets[0], ...targets])].map((target) => [target]))),
      labelled('Priority', input({ name: 'priority', type: 'number', value: policy?.priority ?? 0 }), 'Of the policies that match, only the highest applies.'),
      labelled('Definition', h('textarea', { name: 'definition', rows: 4, spellcheck: 'false', placeholder: example },
        policy && JSON.stringify(policy.definition, null, 2))),
      h('div', { class: 'keys', tabindex: 0, role: 'group', 'aria-label': 'Keys' }, facts(Object.entries(keys).map(([known, meaning]) => [h('code', {}, known), meaning]))),
    ],
    async act(form) {
      const path = pathOf(policy ?? { vhost: form.get('vhost'), name: form.get('policy').trim() });
      const definition = parseObject('The definition', form.get('definition'), example);
      if (policy) await unchanged(path, policy, 'This policy');
      else if (await find(path)) throw new Error('A policy of that name exists.');
      await put(path, { pattern: form.get('pattern'), 'apply-to': form.get('apply-to'), priority: Number(form.get('priority')), definition },
        (warning) => toast(`Warning: ${warning}.`));
      return refreshed(page, 'Saved the policy.');
    },
  });

  const remove = (policy) => ask({
    title: ['Delete ', name(policy.name), '?'],
    content: [facts([['Virtual host', name(policy.vhost)], ['Pattern', key(policy.pattern)], ['Definition', fields(policy.definition)]]),
      h('p', {}, 'What it set stops applying at once.')],
    verb: 'Delete policy',
    danger: true,
    async act() {
      await unchanged(pathOf(policy), policy, 'This policy');
      await call('DELETE', pathOf(policy));
      return refreshed(page, 'Deleted the policy.');
    },
  });

  const operator = h('div', {});
  page.live(async () => {
    const all = await get(['operator-policies', page.vhost]);
    update(operator, all.length > 0 && card('Operator policies', table(columns(page), all)));
  });

  const mayChange = page.can('policymaker');
  const changes = {
    title: '', numeric: true, when: () => mayChange,
    cell: (policy) => [button('Edit', opening(edit, policy), 'small'), button('Delete', opening(remove, policy), 'danger small')],
  };
  return [
    heading('Policies', mayChange && button('Add a policy', () => edit(), 'primary')),
    pagedTable(page, { path: ['policies', page.vhost], noun: 'policies', columns: [...columns(page), changes] }),
    operator,
  ];
}
