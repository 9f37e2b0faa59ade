// Charts of the cluster's history, with its events marked.

import { get, now } from './api.js';
import { h, svg } from './dom.js';
import { describe } from './events.js';
import { compact, count, duration, moment, rate } from './format.js';

// A span has its length and its step, in seconds.
const spans = new Map([['10 min', [600, 10]], ['2 h', [7200, 30]], ['24 h', [86_400, 300]]]);
const usualSpan = '2 h';
// A young history is drawn over this many ms at least.
const shortest = 120_000;
// At most this many events are marked.
const marked = 50;

const spanOf = (page) => (spans.has(page.query.span) ? page.query.span : usualSpan);

// sampling is the parameters that make an answer carry the page's span of history.
export function sampling(page) {
  const [age, step] = spans.get(spanOf(page));
  return { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
}

export const eventsInSpan = (page, filter) => get(['events'], { since: Math.round(now() - 1000 * spans.get(spanOf(page))[0]), limit: marked, ...filter });

// Samples come newest first. A series is [time, value] pairs, oldest first, that end in the present.
const levels = (details, present) => [...(details.samples ?? []).map(({ timestamp, sample }) => [timestamp, sample]).reverse(), [now(), present]];

const slopes = ({ samples = [], rate: present }) => [
  ...samples.slice(1).map((before, i) => [samples[i].timestamp, Math.max(0, (1000 * (samples[i].sample - before.sample)) / (samples[i].timestamp - before.timestamp))]).reverse(),
  [now(), present],
];

// trafficCharts draws the rates and the depth of an answer that was asked with sampling.
export function trafficCharts(page, stats, depth, events) {
  const [ready, unacknowledged] = [levels(depth.messages_ready_details, depth.messages_ready), levels(depth.messages_unacknowledged_details, depth.messages_unacknowledged)];
  const choose = (span) => h('button', {
    type: 'button', class: 'small', 'aria-pressed': String(span === spanOf(page)),
    onclick() {
      page.remember({ span });
      page.refresh();
    },
  }, span);
  return [
    h('div', { class: 'actions spans', role: 'group', 'aria-label': 'Span of the charts' }, [...spans.keys()].map(choose)),
    h('div', { class: 'columns' },
      chart('Message rates', rate, events, { Published: slopes(stats.publish_details), Delivered: slopes(stats.deliver_get_details), Acknowledged: slopes(stats.ack_details) }),
      chart('Depth', count, events, {
        Ready: ready,
        Unacknowledged: unacknowledged,
        Delayed: levels(depth.messages_details, depth.messages).map(([at, all], i) => [at, all - ready[i][1] - unacknowledged[i][1]]),
      })),
  ];
}

// ceiling is a round number whose half is round too.
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return power * [2, 4, 6, 8, 10].find((step) => step * power >= highest);
}

function chart(title, format, events, series) {
  const all = Object.entries(series);
  const points = all.flatMap(([, line]) => line);
  const end = Math.max(...points.map(([at]) => at));
  const span = Math.max(shortest, end - Math.min(...points.map(([at]) => at)));
  const [peakAt, peak] = points.reduce((best, point) => (point[1] > best[1] ? point : best));
  const top = ceiling(peak);

  const x = (at) => (100 - (100 * (end - at)) / span).toFixed(2);
  const path = (line) => `M${line.map(([at, value]) => `${x(at)} ${(100 - (100 * value) / top).toFixed(2)}`).join('L')}h0`;
  const drawn = ([, line], i) => svg('g', { class: `series-${i}` },
    i === 0 && svg('path', { class: 'area', d: `${path(line)}V100H${x(line[0][0])}Z` }), svg('path', { class: 'line', d: path(line) }));
  const mark = (event) => svg('g', { class: 'event', 'data-key': event.id }, svg('title', {}, `${moment(event.at)}: ${describe(event)}`),
    ['reach', 'tick'].map((part) => svg('path', { class: part, d: `M${x(Math.min(event.at, end))} 0V100` })));

  return h('section', { class: 'card chart' }, h('h2', {}, title),
    h('ul', { class: 'legend' }, all.map(([label, line], i) => h('li', { class: `series-${i}` }, label, ' ', h('b', {}, format(line.at(-1)[1]))))),
    h('div', { class: 'plot', 'aria-hidden': 'true' },
      h('div', { class: 'scale' }, [top, top / 2, 0].map((level) => h('span', {}, compact(level)))),
      svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none' },
        svg('path', { class: 'grid', d: 'M0 0H100M0 50H100M0 100H100' }), all.map(drawn).reverse(), events.filter((event) => event.at >= end - span).map(mark)),
      h('div', { class: 'times' }, h('span', {}, `${duration(span)} ago`), h('span', {}, 'now'))),
    h('p', { class: 'peak muted' }, peak > 0 ? `Peak: ${format(peak)} at ${moment(peakAt)}` : 'Nothing in this time.'));
}
