import { call, find, get, keepLogin, put, unchanged } from '../api.js';
import { ask, toast } from '../dialog.js';
import { fill, h } from '../dom.js';
import { sentence } from '../format.js';
import { refreshed } from '../forms.js';
import { badge, button, facts, heading, input, labelled, muted, select } from '../parts.js';
import { pagedTable } from '../table.js';
import { key, name } from '../text.js';

const rights = ['configure', 'write', 'read'];
const roles = ['management', 'policymaker', 'monitoring', 'administrator'];

const patternsOf = (permission) => rights.map((right) => [' ', muted(`${right}\u00a0`), key(permission[right])]);

async function addPermissions(users) {
  const byUser = Map.groupBy(await get(['permissions']), (permission) => permission.user);
  for (const user of users) user.permissions = byUser.get(user.name) ?? [];
}

// Tags that we do not know are offered too, so that saving keeps them.
const tagBoxes = (tags) => h('fieldset', {}, h('legend', {}, 'Tags'),
  [...new Set([...roles, ...tags])].map((tag) => h('label', { class: 'check' }, h('input', { type: 'checkbox', name: 'tags', value: tag, checked: tags.includes(tag) }), name(tag))),
  h('small', {}, 'What the user may do here and in the HTTP API. With none, only AMQP.'));

const passwordField = (required) => input({ name: 'password', type: 'password', autocomplete: 'new-password', required });

export default function users(page) {
  // A form opens on the present state, not on the list's.
  const opening = (open) => () => open().catch((error) => toast(sentence(error.message)));

  const add = () => ask({
    title: 'Add a user',
    verb: 'Add user',
    content: [labelled('Name', input({ name: 'user', required: true })), labelled('Password', passwordField(true)), tagBoxes([])],
    async act(form) {
      const path = ['users', form.get('user').trim()];
      if (await find(path)) throw new Error('A user of that name exists.'); // The API would replace them.
      await put(path, { password: form.get('password'), tags: form.getAll('tags') });
      return refreshed(page, 'Added the user, with no permissions yet.');
    },
  });

  async function edit(path) {
    const user = await get(path);
    ask({
      title: ['Change ', name(user.name)],
      verb: 'Save',
      content: [labelled('New password', passwordField(false), 'Leave it empty to keep the password.'), tagBoxes(user.tags)],
      async act(form) {
        const password = form.get('password');
        await unchanged(path, user, 'This user');
        await put(path, { tags: form.getAll('tags'), ...(password ? { password } : { password_hash: user.password_hash, hashing_algorithm: user.hashing_algorithm }) });
        if (password && user.name === page.user.name) keepLogin(user.name, password);
        return refreshed(page, 'Saved the user.');
      },
    });
  }

  async function permit(user) {
    const granted = await get(['users', user.name, 'permissions']);
    const patterns = rights.map((right) => input({ name: right, oninput: () => { typed = true; } }));
    const first = page.vhost ?? granted[0]?.vhost ?? (page.vhosts.length === 1 ? page.vhosts[0] : '');
    const vhost = select({ name: 'vhost', required: true, onchange: showCurrent }, [['', 'Choose…'], ...page.vhosts.map((option) => [option])], first);
    const present = h('p', {});
    const current = () => granted.find((permission) => permission.vhost === vhost.value);
    let typed = false;
    function showCurrent() {
      fill(present, vhost.value && ['Now in ', name(vhost.value), ':', current() ? patternsOf(current()) : ' no access.']);
      if (!typed) for (const pattern of patterns) pattern.value = current()?.[pattern.name] ?? '';
    }
    showCurrent();
    ask({
      title: ['Permissions of ', name(user.name)],
      verb: 'Save',
      content: [labelled('Virtual host', vhost), present, labelled('Configure', patterns[0]), labelled('Write', patterns[1]), labelled('Read', patterns[2]),
        h('small', {}, 'Each is a regular expression for names. An empty one allows nothing, and .* everything.')],
      async act(form) {
        const path = ['permissions', vhost.value, user.name];
        await unchanged(path, current(), 'This permission');
        await put(path, Object.fromEntries(rights.map((right) => [right, form.get(right)])));
        return refreshed(page, 'Saved the permissions.');
      },
    });
  }

  const revoke = (permission) => ask({
    title: ['Close ', name(permission.vhost), ' to ', name(permission.user), '?'],
    content: [facts([['User', name(permission.user)], ['Virtual host', name(permission.vhost)], ['Has now', patternsOf(permission)]]),
      h('p', {}, 'The user’s connections to it close.')],
    verb: 'Revoke access',
    danger: true,
    act: () => call('DELETE', ['permissions', permission.vhost, permission.user]).then(() => refreshed(page, 'Revoked the access.')),
  });

  const remove = (user) => ask({
    title: ['Delete ', name(user.name), '?'],
    content: h('p', {}, 'The user’s connections close, and their permissions go too', user.permissions.map(({ vhost }, i) => [i ? ', ' : ', in ', name(vhost)]), '.'),
    verb: 'Delete user',
    danger: true,
    act: () => call('DELETE', ['users', user.name]).then(() => refreshed(page, 'Deleted the user.')),
  });

  const grants = (user) => (user.permissions.length === 0 ? muted('no virtual host') : user.permissions.map((permission) =>
    h('p', { 'data-key': permission.vhost }, h('b', {}, name(permission.vhost)), patternsOf(permission), ' ', button('Revoke', () => revoke(permission), 'danger small'))));

  return [heading('Users', button('Add a user', add, 'primary')), pagedTable(page, {
    path: ['users'],
    noun: 'users',
    extend: addPermissions,
    columns: [
      { title: 'Name', sort: 'name', cell: (user) => [name(user.name), h('p', {}, user.tags.map((tag) => [badge(name(tag)), ' '])), h('div', { class: 'brief' }, grants(user))] },
      { title: 'Permissions', minor: true, cell: grants },
      {
        title: '',
        numeric: true,
        cell: (user) => [
          button('Edit', opening(() => edit(['users', user.name])), 'small'),
          button('Permissions', opening(() => permit(user)), 'small'),
          user.name !== page.user.name && button('Delete', () => remove(user), 'danger small'),
        ],
      },
    ],
  })];
}
