// Virtual hosts, and the definitions of them all.

import { call, get } from '../api.js';
import { ask, toast } from '../dialog.js';
import { h } from '../dom.js';
import { count, plural, sentence } from '../format.js';
import { declare, refreshed } from '../forms.js';
import { badge, button, facts, heading, input, labelled } from '../parts.js';
import { pagedTable } from '../table.js';
import { name } from '../text.js';

// At most this many of an import's changes are listed.
const listed = 100;

const reporting = (act) => () => act().catch((error) => toast(sentence(error.message)));

async function download() {
  const address = URL.createObjectURL(new Blob([await call('GET', ['definitions'], { raw: true })], { type: 'application/json' }));
  h('a', { href: address, download: 'definitions.json' }).click();
  setTimeout(() => URL.revokeObjectURL(address));
  toast('The file holds password hashes, and the passwords of links. Keep it safe.');
}

const change = ({ creates, kind, name: subject, vhost }) => h('li', {}, badge(creates ? 'create' : 'replace', creates ? '' : 'warning'), ` ${kind} `, name(subject), vhost && [' in ', name(vhost)]);

export default function vhosts(page) {
  const add = () => ask({
    title: 'Add a virtual host',
    verb: 'Add virtual host',
    content: [labelled('Name', input({ name: 'vhost', required: true })), labelled('Description', input({ name: 'description' }))],
    async act(form) {
      await declare(['vhosts', form.get('vhost').trim()], 'A virtual host', { description: form.get('description') });
      return refreshed(page, 'Added the virtual host.');
    },
  });

  async function remove(vhost) {
    const [{ messages }, { total_count: queues }] = await Promise.all([get(['vhosts', vhost.name]), get(['queues', vhost.name], { page: 1, page_size: 1 })]);
    ask({
      title: ['Delete ', name(vhost.name), '?'],
      content: [facts([['Queues', count(queues)], ['Messages', count(messages)]]), h('p', {}, 'All that is in it goes for good, and its connections close.'),
        labelled('Type its name to go on', input({ name: 'vhost', required: true }))],
      verb: 'Delete virtual host',
      danger: true,
      async act(form) {
        if (form.get('vhost').trim() !== vhost.name.trim()) throw new Error('That is not its name.');
        await call('DELETE', ['vhosts', vhost.name]);
        return refreshed(page, 'Deleted the virtual host.');
      },
    });
  }

  // The file is sent as it is, so the node reads it as it would from the command line.
  const confirm = (file, { changes = [], unsupported, warnings }) => ask({
    title: `Import ${plural(changes.length, 'change')}?`,
    content: [
      h('ul', { class: 'keys', tabindex: 0 }, changes.slice(0, listed).map(change), changes.length > listed && h('li', {}, `and ${count(changes.length - listed)} more`)),
      [unsupported ?? [], warnings ?? []].flat().map((text) => h('p', { class: 'error' }, sentence(text))), h('p', {}, 'Nothing is deleted.'),
    ],
    verb: 'Import',
    act: () => call('POST', ['definitions'], { body: file }).then(() => refreshed(page, 'Imported the definitions.')),
  });

  const choose = () => ask({
    title: 'Import definitions',
    verb: 'Preview',
    content: labelled('File', h('input', { type: 'file', name: 'file', required: true }), 'An export of Trefoil or RabbitMQ. You see what it would change first.'),
    async act(form) {
      const preview = await call('POST', ['definitions-preview'], { body: form.get('file') });
      if (preview.changed === 0) return 'The cluster has all of that already.';
      confirm(form.get('file'), preview);
      return 'Nothing has changed yet.';
    },
  });

  return [heading('Virtual hosts', button('Export definitions', reporting(download)), button('Import definitions', choose), button('Add a virtual host', add, 'primary')),
    pagedTable(page, {
      path: ['vhosts'],
      noun: 'virtual hosts',
      columns: [
        { title: 'Name', sort: 'name', cell: (vhost) => [name(vhost.name), ' ', vhost.protected_from_deletion && badge('protected')] },
        { title: 'Description', minor: true, cell: (vhost) => vhost.description && name(vhost.description) },
        { title: 'Messages', sort: 'messages', numeric: true, cell: (vhost) => count(vhost.messages) },
        { title: '', numeric: true, cell: (vhost) => !vhost.protected_from_deletion && button('Delete', reporting(() => remove(vhost)), 'danger small') },
      ],
    })];
}
