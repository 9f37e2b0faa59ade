// The banner that says how far a page can be trusted: how old its figures are, and which nodes they lack.

import { h, update } from './dom.js';
import { duration, sentence } from './format.js';
import { name } from './text.js';

// Figures look old after this long, in ms. The banner is reconsidered every tick.
const staleAfter = 4500;
const tick = 250;

const listed = (nodes, show) => nodes.map((node, i) => [i > 0 && ', ', show(node)]);
const names = (nodes) => listed(nodes, (node) => name(node.name));

function elsewhere(pulse, urls) {
  const others = pulse.nodes.filter((node) => node.name !== pulse.node && urls.has(node.name));
  return others.length > 0 && [' Other nodes serve the same console: ', listed(others, (node) => h('a', { href: urls.get(node.name) + location.hash }, name(node.name))), '.'];
}

// retract takes back whatever says that something is well. The next refresh that works restores it.
function retract(main) {
  for (const claim of main.querySelectorAll('.good, .claim')) {
    if (claim.matches('li')) claim.remove();
    else Object.assign(claim, { textContent: 'unknown' }).classList.remove('good');
  }
}

// watch keeps a page's banner true, and returns it.
export function watch(page, session, main) {
  const banner = h('div', { class: 'trouble', role: 'alert' });

  function notes(age, stale) {
    const { pulse, urls } = session;
    const { error } = page;
    const silent = pulse.nodes.filter((node) => !node.answers);
    const old = page.loaded && ` What you see is ${duration(age)} old.`;
    if (error?.unanswered || (stale && !error && performance.now() - session.pulseAt > staleAfter)) {
      return [['Node ', name(pulse.node), ' does not answer.', old, elsewhere(pulse, urls)]];
    }
    if (!pulse.has_majority) {
      return [['Node ', name(pulse.node), ' cannot reach a majority of the cluster, so it shows only its own state.',
        silent.length > 0 && [' It waits for ', names(silent), '.'], stale && old, elsewhere(pulse, urls)]];
    }
    return [
      error ? [sentence(error.message), !error.final && old] : stale && ['Node ', name(pulse.node), ' is slow to answer.', old],
      silent.length > 0 && ['No answer comes from ', names(silent), '. This view is partial: it lacks the connections and counts that were there.'],
    ];
  }

  function show() {
    const age = performance.now() - page.freshAt;
    const stale = Boolean(page.error) || age > staleAfter;
    main.classList.toggle('stale', stale);
    main.classList.toggle('void', Boolean(page.error?.final));
    main.ariaBusy = page.loaded || page.error ? null : 'true';
    if (stale) retract(main);
    update(banner, notes(age, stale).filter(Boolean).map((note) => h('p', {}, note)));
    for (const element of main.querySelectorAll('.ticking')) element.ontick();
  }

  const timer = setInterval(show, tick);
  page.onchange = show;
  page.onclose = () => clearInterval(timer);
  return banner;
}
