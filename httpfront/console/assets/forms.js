// The forms that several pages open: a new queue, a new binding, and a test message.

import { call, exchangeInPath, find, post, put } from './api.js';
import { ask, toast } from './dialog.js';
import { h } from './dom.js';
import { button, facts, input, labelled, parseObject, select } from './parts.js';
import { exchangeName, fields, key, name } from './text.js';

export const vhostField = (page) => labelled('Virtual host', select({ name: 'vhost', required: true },
  [...(page.manyVhosts ? [['', 'Choose…']] : []), ...page.vhosts.map((vhost) => [vhost])], page.vhost));

export const argumentsField = (example) => labelled('Arguments', input({ name: 'arguments', placeholder: example }), 'As JSON. They may be left out.');

export const checkbox = (field, label) => h('label', { class: 'check' }, h('input', { type: 'checkbox', name: field }), label);

// refreshed returns what a form announces, and has the page show its effect.
export function refreshed(page, text) {
  page.refresh();
  return text;
}

// declare refuses a name that is taken, since the API would call an equal object a success.
export async function declare(path, noun, body) {
  if (await find(path)) throw new Error(`${noun} of that name exists.`);
  await put(path, body, toast);
}

export function addQueue(page) {
  const example = '{"x-max-length": 100000}';
  ask({
    title: 'Add a queue',
    verb: 'Add queue',
    content: [labelled('Name', input({ name: 'queue', required: true })), vhostField(page), argumentsField(example)],
    async act(form) {
      await declare(['queues', form.get('vhost'), form.get('queue').trim()], 'A queue', { durable: true, arguments: parseObject('The arguments', form.get('arguments'), example) });
      return refreshed(page, 'Added the queue.');
    },
  });
}

const bindingPath = (vhost, source, kind, destination) => ['bindings', vhost, 'e', exchangeInPath(source), kind === 'exchange' ? 'e' : 'q', destination];

// addBinding asks for whichever end it is not given.
export function addBinding(page, vhost, { source, queue }) {
  const example = '{"x-match": "all", "region": "eu"}';
  ask({
    title: source === undefined ? ['Bind ', name(queue)] : ['Add a binding to ', exchangeName(source)],
    verb: 'Bind',
    content: [
      source === undefined ? labelled('From exchange', input({ name: 'source', required: true })) : [
        labelled('To', input({ name: 'destination', required: true })), labelled('Which is a', select({ name: 'kind' }, [['queue'], ['exchange']])),
      ],
      labelled('Binding key', input({ name: 'key' })), argumentsField(example),
    ],
    async act(form) {
      await post(bindingPath(vhost, source ?? form.get('source').trim(), form.get('kind'), queue ?? form.get('destination').trim()),
        { routing_key: form.get('key').trim(), arguments: parseObject('The arguments', form.get('arguments'), example) });
      return refreshed(page, 'Added the binding.');
    },
  });
}

// unbindButton is nothing for a binding of the default exchange, which cannot be changed.
export const unbindButton = (page, binding) => binding.source !== '' && button('Unbind', () => ask({
  title: 'Delete this binding?',
  content: facts([['From', name(binding.source)], ['To', name(binding.destination)], ['Key', [key(binding.routing_key), fields(binding.arguments)]]]),
  verb: 'Delete binding',
  danger: true,
  async act() {
    await call('DELETE', [...bindingPath(binding.vhost, binding.source, binding.destination_type, binding.destination), binding.properties_key]);
    return refreshed(page, 'Deleted the binding.');
  },
}), 'danger small');

// publish sends to one queue if it is given, and then calls sent.
export function publish(vhost, { exchange = '', queue }, sent) {
  const example = '{"region": "eu"}';
  ask({
    title: ['Publish to ', queue === undefined ? exchangeName(exchange) : name(queue)],
    verb: 'Publish',
    content: [
      queue === undefined && labelled('Routing key', input({ name: 'key' })),
      labelled('Body', h('textarea', { name: 'body', rows: 5, spellcheck: 'false' })),
      labelled('Headers', input({ name: 'headers', placeholder: example }), 'The message is real and persistent: consumers will get it.'),
    ],
    async act(form) {
      const headers = parseObject('Headers', form.get('headers'), example);
      const { routed } = await post(['exchanges', vhost, exchangeInPath(exchange), 'publish'], {
        routing_key: queue ?? form.get('key'), payload: form.get('body').replaceAll('\r\n', '\n'),
        properties: { delivery_mode: 2, ...(Object.keys(headers).length > 0 && { headers }) },
      });
      if (!routed) throw new Error('The message reached no queue, and was discarded.');
      sent();
      return 'Published the message.';
    },
  });
}
