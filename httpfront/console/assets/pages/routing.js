// The map of one exchange, which lights up the way of a key as it is typed. Nothing is published.

import { exchangeInPath, get, post } from '../api.js';
import { fill, h, update } from '../dom.js';
import { count, plural, sentence } from '../format.js';
import { draw, orient, survey } from '../map.js';
import { nearMiss } from '../misses.js';
import { address, afterTyping, heading, input, labelled, parseObject, queueLink, select } from '../parts.js';
import { key } from '../text.js';

const namedQueues = 10;

const verdictLine = (tone, summary, ...details) => h('ul', { class: 'problems' },
  h('li', { class: tone }, h('span', { class: 'signal' }), h('div', {}, h('strong', {}, summary), details)));

function verdict(vhost, routingKey, { routed, queues, near_misses: misses, truncated }) {
  return verdictLine(routed ? 'good' : 'warning',
    [key(routingKey), routed ? ` reaches ${plural(queues.length, 'queue')}` : ' reaches no queue'],
    h('p', {}, routed
      ? [queues.slice(0, namedQueues).map((queue, i) => [i > 0 && ', ', queueLink(vhost, queue)]), queues.length > namedQueues && ` and ${count(queues.length - namedQueues)} more`]
      : 'The message would be discarded, or returned if it is mandatory.',
    truncated && ' The explanation was cut short.'),
    misses?.map((miss) => nearMiss(vhost, routingKey, miss)));
}

// Someone's own exchange is a better start than the built-in ones.
const likeliest = (names) => names.find((exchange) => exchange !== '' && !exchange.startsWith('amq.')) ?? '';

export default function routing(page) {
  const { query } = page;
  const vhost = query.vhost ?? page.vhost ?? page.vhosts[0];
  const refresh = afterTyping(() => page.refresh());
  const typed = (field) => ({ target }) => {
    page.remember({ [field]: target.value, ...(field === 'key' && { empty: '' }) });
    refresh();
  };
  const exchangeChoice = select({ name: 'exchange', onchange: typed('exchange') }, []);
  const [result, picture] = [h('div', { role: 'status' }), h('div', {})];

  async function listExchanges() {
    const all = await get(['exchanges', vhost], { columns: 'name,type,arguments' });
    const exchanges = new Map(all.map((exchange) => [exchange.name, exchange]));
    page.remember({ vhost, exchange: query.exchange ?? exchangeInPath(likeliest([...exchanges.keys()])) });
    update(exchangeChoice, all.map(({ name }) => h('option', { value: exchangeInPath(name), 'data-key': name }, name || '(default)')));
    if (exchangeChoice.value !== query.exchange) exchangeChoice.value = query.exchange;
    return exchanges;
  }

  async function explain(root, routingKey) {
    try {
      const headers = parseObject('Headers', query.headers ?? '', '{"region": "eu"}');
      const explanation = await post(['exchanges', vhost, exchangeInPath(root), 'explain'], { routing_key: routingKey, headers });
      update(result, verdict(vhost, routingKey, explanation));
      return explanation;
    } catch (error) {
      if (error.shutOut || error.unanswered) throw error;
      update(result, verdictLine('critical', sentence(error.message)));
      return undefined;
    }
  }

  page.live(async () => {
    if (vhost === undefined) throw new Error('You have no permission in any virtual host.');
    const exchanges = await listExchanges();
    const root = query.exchange === 'amq.default' ? '' : query.exchange;
    if (!exchanges.has(root)) {
      fill(picture);
      update(result, verdictLine('critical', 'This exchange does not exist. It may have been deleted.'));
      return;
    }
    const routingKey = query.key ?? '';
    const [surveyed, explanation] = await Promise.all([
      survey(vhost, root, exchanges), routingKey || query.headers || query.empty ? explain(root, routingKey) : fill(result),
    ]);
    update(picture, draw({ vhost, exchanges, root, surveyed, routingKey, explanation }));
    orient(picture);
  });

  const changeVhost = ({ target }) => { location.hash = address('routing', { vhost: target.value }); };
  return [heading('Routing'), h('section', { class: 'card' },
    h('div', { class: 'bar fields' },
      page.manyVhosts && labelled('Virtual host', select({ onchange: changeVhost }, page.vhosts.map((option) => [option]), vhost)),
      labelled('Exchange', exchangeChoice),
      labelled('Routing key', input({ type: 'search', name: 'key', value: query.key, placeholder: 'Type a key to light its path', oninput: typed('key') })),
      labelled('Headers', input({ name: 'headers', value: query.headers, placeholder: '{"region": "eu"}', oninput: typed('headers') }))),
    result, picture)];
}
