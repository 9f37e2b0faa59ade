import { call, get, put } from '../api.js';
import { ask } from '../dialog.js';
import { h } from '../dom.js';
import { badge, button, heading, input, labelled, muted, select } from '../parts.js';
import { pagedTable } from '../table.js';
import { key, name } from '../text.js';

const rights = ['configure', 'write', 'read'];
const roles = [['', 'None: AMQP only'], ['management'], ['policymaker'], ['monitoring'], ['administrator']];

const grants = (user) => (user.permissions.length === 0 ? muted('no virtual host') : user.permissions.map((permission) =>
  h('p', {}, h('b', {}, name(permission.vhost)), rights.map((right) => [' ', muted(`${right}\u00a0`), key(permission[right])]))));

async function addPermissions(users) {
  const byUser = Map.groupBy(await get(['permissions']), (permission) => permission.user);
  for (const user of users) user.permissions = byUser.get(user.name) ?? [];
}

export default function users(page) {
  const done = (text) => {
    page.refresh();
    return text;
  };

  const add = () => ask({
    title: 'Add a user',
    verb: 'Add user',
    content: [
      labelled('Name', input({ name: 'name', required: true })),
      labelled('Password', input({ name: 'password', type: 'password', autocomplete: 'new-password', required: true })),
      labelled('Tag', select({ name: 'tags' }, roles), 'What the user may do here and in the HTTP API.'),
    ],
    async act(form) {
      const path = ['users', form.get('name')];
      const exists = await get(path).catch((error) => (error.status === 404 ? false : Promise.reject(error)));
      if (exists) throw new Error('A user of that name exists.'); // The API would replace them.
      await put(path, { password: form.get('password'), tags: form.get('tags') });
      return done('Added the user, with no permissions yet.');
    },
  });

  function permit(user) {
    const patterns = rights.map((right) => input({ name: right }));
    const vhost = select({ name: 'vhost', onchange: showCurrent }, page.vhosts.map((option) => [option]), page.vhost);
    function showCurrent() {
      const current = user.permissions.find((permission) => permission.vhost === vhost.value);
      for (const pattern of patterns) pattern.value = current?.[pattern.name] ?? '.*';
    }
    showCurrent();
    ask({
      title: ['Permissions of ', name(user.name)],
      verb: 'Save',
      content: [labelled('Virtual host', vhost), h('p', {}, 'Each is a regular expression for names. An empty one allows nothing.'),
        labelled('Configure', patterns[0]), labelled('Write', patterns[1]), labelled('Read', patterns[2])],
      async act(form) {
        await put(['permissions', vhost.value, user.name], Object.fromEntries(rights.map((right) => [right, form.get(right)])));
        return done('Saved the permissions.');
      },
    });
  }

  const remove = (user) => ask({
    title: ['Delete ', name(user.name), '?'],
    content: h('p', {}, 'The user’s connections close, and their permissions go too.'),
    verb: 'Delete user',
    danger: true,
    act: () => call('DELETE', ['users', user.name]).then(() => done('Deleted the user.')),
  });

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
        cell: (user) => [button('Permissions', () => permit(user), 'small'), user.name !== page.user.name && button('Delete', () => remove(user), 'danger small')],
      },
    ],
  })];
}
