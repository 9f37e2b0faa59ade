// Live charts. Nodes keep no history, so a chart shows what this tab has seen.

import { h, svg } from './dom.js';
import { compact, count, duration, rate } from './format.js';

// The span grows from the shortest to the longest, in ms. A pause longer than maxGap breaks the line.
const spans = [30_000, 120_000, 300_000, 600_000];
const maxGap = 20_000;
// maxHistories bounds the memory of a tab that visits many queues. The one unseen for longest goes first.
const maxHistories = 40;

const histories = new Map();

export const forgetHistory = () => histories.clear();

// trafficCharts adds the latest figures of a subject, such as one queue, and draws its rates and its depth.
export function trafficCharts(subject, stats, depth) {
  return h('div', { class: 'columns' },
    chart('Message rates', rate, record(`rates ${subject}`, {
      Published: stats.publish_details.rate, Delivered: stats.deliver_get_details.rate, Acknowledged: stats.ack_details.rate,
    })),
    chart('Depth', count, record(`depth ${subject}`, {
      Ready: depth.messages_ready,
      Unacknowledged: depth.messages_unacknowledged,
      Delayed: depth.messages - depth.messages_ready - depth.messages_unacknowledged,
    })));
}

function record(id, values) {
  const at = performance.now();
  const samples = [...(histories.get(id) ?? []).filter((sample) => at - sample.at < spans.at(-1)), { at, values }];
  histories.delete(id);
  histories.set(id, samples);
  if (histories.size > maxHistories) histories.delete(histories.keys().next().value);
  return samples;
}

// ceiling is a round number whose half is round too.
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return power * [2, 4, 6, 8, 10].find((step) => step * power >= highest);
}

function chart(title, format, samples) {
  const last = samples.at(-1);
  const labels = Object.keys(last.values);
  const span = spans.find((length) => length >= last.at - samples[0].at);
  const top = ceiling(Math.max(...samples.flatMap((sample) => Object.values(sample.values))));
  const stretches = [];
  samples.forEach((sample, i) => (i && sample.at - samples[i - 1].at < maxGap ? stretches.at(-1).push(sample) : stretches.push([sample])));

  const x = (sample) => (100 - (100 * (last.at - sample.at)) / span).toFixed(2);
  const line = (stretch, label) => `M${stretch.map((sample) => `${x(sample)} ${(100 - (100 * sample.values[label]) / top).toFixed(2)}`).join('L')}h0`;
  const series = (label, i) => svg('g', { class: `series-${i}` },
    i === 0 && svg('path', { class: 'area', d: stretches.map((stretch) => `${line(stretch, label)}V100H${x(stretch[0])}Z`).join('') }),
    svg('path', { class: 'line', d: stretches.map((stretch) => line(stretch, label)).join('') }));

  return h('section', { class: 'card chart' }, h('h2', {}, title),
    h('ul', { class: 'legend' }, labels.map((label, i) => h('li', { class: `series-${i}` }, label, ' ', h('b', {}, format(last.values[label]))))),
    h('div', { class: 'plot', 'aria-hidden': 'true' },
      h('div', { class: 'scale' }, [top, top / 2, 0].map((mark) => h('span', {}, compact(mark)))),
      svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
        svg('path', { class: 'grid', d: 'M0 0H100M0 50H100M0 100H100' }), labels.map(series).reverse()),
      h('div', { class: 'times' }, h('span', {}, `${duration(span)} ago`), h('span', {}, 'now'))));
}
