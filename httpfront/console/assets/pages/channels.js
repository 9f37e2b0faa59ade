import { h } from '../dom.js';
import { count, rate } from '../format.js';
import { address, badge, heading, muted } from '../parts.js';
import { briefVhost, pagedTable, vhostColumn } from '../table.js';
import { name } from '../text.js';

const figure = (title, field, minor = true) => ({ title, sort: field, numeric: true, minor, cell: (channel) => count(channel[field]) });

const flow = (title, field) => ({
  title, sort: `message_stats.${field}.rate`, numeric: true, minor: true, cell: (channel) => rate(channel.message_stats[field].rate),
});

export default function channels(page) {
  return [heading('Channels', !page.can('monitoring') && muted('Only your own are shown.'), h('a', { href: address('connections') }, 'Connections')), pagedTable(page, {
    path: page.vhost === undefined ? ['channels'] : ['vhosts', page.vhost, 'channels'],
    noun: 'channels',
    by: 'address or user',
    fields: 'name,user',
    columns: [
      { title: 'Channel', sort: 'name', cell: (channel) => [name(channel.name), briefVhost(page, channel)] },
      { title: 'User', sort: 'user', cell: (channel) => name(channel.user) },
      vhostColumn(page),
      { title: 'Mode', minor: true, cell: (channel) => [channel.confirm && badge('confirms'), channel.transactional && badge('transactions')] },
      figure('Consumers', 'consumer_count'),
      figure('Prefetch', 'prefetch_count'),
      figure('Unacked', 'messages_unacknowledged', false),
      figure('Unconfirmed', 'messages_unconfirmed'),
      flow('In', 'publish_details'),
      flow('Out', 'deliver_get_details'),
    ],
  })];
}
