import { eventColumns } from '../events.js';
import { heading, muted } from '../parts.js';
import { pagedTable } from '../table.js';

export default function events(page) {
  return [heading('Events', !page.can('administrator') && muted('Only those of what you may see are shown.')), pagedTable(page, {
    path: ['events'],
    parameters: { vhost: page.vhost },
    noun: 'events',
    by: 'name, kind, user or address',
    fields: 'name,kind,user,address',
    id: (event) => event.id,
    columns: eventColumns(page),
  })];
}
