// Near misses: bindings that a key would have matched but for a slip.

import { h } from './dom.js';
import { sentence } from './format.js';
import { badge, exchangeLink, muted, queueLink } from './parts.js';
import { compared } from './text.js';

const labels = {
  case: 'case', whitespace: 'white space', typo: 'typing slip', word_count: 'number of words', header_type: 'header’s type', wildcard: 'wildcard',
};

// A headers exchange ignores the key, so only the node's sentence can say what differs.
export const isAboutHeaders = (miss) => Object.keys(miss.arguments ?? {}).length > 0 && miss.detail.startsWith('the header');

export function nearMiss(vhost, routingKey, miss) {
  const [sent, bound] = compared(routingKey, miss.binding_key);
  const destination = (miss.destination_type === 'queue' ? queueLink : exchangeLink)(vhost, miss.destination);
  return h('div', { class: 'miss' },
    isAboutHeaders(miss) ? h('span', {}, sentence(miss.detail), muted('. It misses that binding')) : [sent, muted(' is not '), bound],
    muted(', which leads to '), destination,
    miss.differences.map((difference) => [' ', badge(labels[difference] ?? difference, 'warning')]));
}
