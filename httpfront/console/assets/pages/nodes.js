import { get } from '../api.js';
import { h, update } from '../dom.js';
import { bytes, count, duration } from '../format.js';
import { badge, facts, heading, muted } from '../parts.js';
import { name } from '../text.js';

const tones = { running: 'good', down: 'critical', draining: 'warning', leaving: 'warning' };

const gauge = (label, used, limit, text) => [text, h('meter', { 'aria-label': label, value: used, max: limit, high: 0.8 * limit, optimum: 0 })];

function nodeCard(node, details) {
  const up = node.state !== 'down' && details?.running;
  return h('section', { class: 'card', 'data-key': node.name },
    h('h2', {}, name(node.name), ' ', up && !node.has_majority ? badge('no majority', 'critical') : badge(node.state, tones[node.state]),
      details?.mem_alarm && badge('memory alarm', 'critical'), details?.disk_free_alarm && badge('disk alarm', 'critical')),
    facts([
      ['Catalog', node.leader ? 'leader' : node.voter ? 'voter' : 'no vote'],
      ['Replicas', [count(node.replicas), up && muted(`, leading ${count(node.leads)}`)]],
      ...(up ? [
        ['Connections', count(node.connections)],
        ['Memory', gauge('Memory', node.mem_used, node.mem_limit, [bytes(node.mem_used), muted(` of ${bytes(node.mem_limit)}`)])],
        ['Open files', gauge('Open files', details.fd_used, details.fd_total, [count(details.fd_used), muted(` of ${count(details.fd_total)}`)])],
        ['Free disk', [bytes(node.disk_free), muted(`, alarm at ${bytes(node.disk_free_limit)}`)]],
        ['Up for', duration(node.uptime)],
        ['Version', details.trefoil_version],
      ] : []),
    ]));
}

export default function nodes(page) {
  const body = h('div', { class: 'columns narrow' });
  page.live(async () => {
    const [status, details] = await Promise.all([get(['status']), get(['nodes'])]);
    update(body, status.nodes.toSorted((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }))
      .map((node) => nodeCard(node, details.find((other) => other.name === node.name))));
  });
  return [heading('Nodes'), body];
}
