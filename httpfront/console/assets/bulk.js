// Removing and replaying messages. A target is {count, request, how, messages}, fixed before the person is asked.

import { post } from './api.js';
import { ask } from './dialog.js';
import { fill, h } from './dom.js';
import { count, plural } from './format.js';
import { homeOf } from './message.js';
import { facts, input, labelled } from './parts.js';
import { describe } from './search.js';
import { name } from './text.js';

export const ticked = (messages) => ({ count: messages.length, request: { ids: messages.map(({ id }) => id) }, how: ['Chosen', 'by hand'], messages });

// matching counts what a filter matches now, so that messages which arrive later are spared. It stops when wanted is false.
export async function matching(path, filter, messages, wanted) {
  const target = { count: 0, request: { filter }, how: ['Search', describe(filter)], messages };
  for (let after; after !== null && wanted(target.count);) {
    const answer = await post([...path, 'count'], { filter, after });
    target.count += answer.count;
    target.request.after = answer.counted ?? target.request.after;
    after = answer.next;
  }
  return target;
}

// repeat goes through the node's bounded steps, until the end or until the dialog is gone.
async function repeat(path, request, wanted, tally) {
  for (let { after } = request; after !== null && wanted();) {
    const answer = await post(path, { ...request, after });
    tally(answer);
    after = answer.next;
  }
}

const summary = ([, vhost, queue], target, ...more) =>
  facts([['Queue', name(queue)], ['Virtual host', name(vhost)], target.how, ['Messages', count(target.count)], ...more]);

// Both call done with what stayed, {count, ids, reasons}, or with nothing after a failure.
export function remove(path, target, done) {
  const note = h('p', {}, 'Removed messages are gone for good, and are counted as discards.');
  ask({
    title: [`Remove ${plural(target.count, 'message')} from `, name(path[2]), '?'], content: [summary(path, target), note], verb: 'Remove', danger: true,
    async act(_, wanted) {
      let removed = 0;
      await repeat([...path, 'remove'], target.request, wanted, (answer) => fill(note, `Removed ${count(removed += answer.removed)} so far.`))
        .catch((error) => { done(); throw error; });
      done({ count: 0, ids: [], reasons: [] });
      return `Removed ${plural(removed, 'message')}.`;
    },
  });
}

export function replay(path, target, done) {
  const homes = [...new Set(target.messages.map((message) => homeOf(message, path[2])))].filter((home) => home !== undefined);
  const destination = h('span', {});
  const to = input({ name: 'queue', oninput: showDestination });
  function showDestination() {
    fill(destination, to.value.trim() ? name(to.value.trim()) : ['The queue in which each died or is parked',
      homes.length > 0 && [target.count > target.messages.length ? ', such as ' : ': ', homes.map((home, i) => [i > 0 && ', ', name(home)])]]);
  }
  showDestination();
  const note = h('p', {}, 'A message leaves this queue only once its destination has stored it.');
  ask({
    title: [`Replay ${plural(target.count, 'message')} from `, name(path[2]), '?'], verb: 'Replay',
    content: [summary(path, target, ['Destination', destination]), labelled('To another queue', to), note],
    async act(_, wanted) {
      let replayed = 0;
      const stayed = { count: 0, ids: [], reasons: [] };
      await repeat([...path, 'replay'], { ...target.request, queue: to.value.trim() || undefined }, wanted, (answer) => {
        fill(note, `Replayed ${count(replayed += answer.replayed)} so far.`);
        stayed.count += answer.skipped_count;
        stayed.ids.push(...answer.skipped.map(({ id }) => id));
        stayed.reasons = [...new Set([...stayed.reasons, ...answer.skipped.map(({ reason }) => reason)])];
      }).catch((error) => { done(); throw error; });
      done(stayed);
      return `Replayed ${plural(replayed, 'message')}.`;
    },
  });
}
