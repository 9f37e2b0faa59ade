// rhea, over AMQP 1.0: management, outcomes, a drain, amqplib at the other end, and the loss of a node.
'use strict';

const amqplib = require('amqplib');
const assert = require('node:assert/strict');
const rhea = require('rhea');
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');

const urls = process.argv.slice(2);

async function connect(url) {
  const { hostname: host, port, username, password } = new URL(url);
  const connection = rhea.create_container().connect({ host, port, username, password, reconnect: false });
  connection.on('disconnected', () => {});
  await once(connection, 'connection_open');
  return connection;
}

async function openSender(connection, options) {
  const sender = connection.open_sender(options);
  await once(sender, 'sendable');
  return sender;
}

async function management(connection) {
  const pair = { name: 'management', snd_settle_mode: 1, properties: { paired: true } };
  const session = connection.create_session();
  session.begin();
  const requests = await openSender(session, { ...pair, target: '/management' });
  delete session.links[pair.name]; // rhea knows a link by its name alone.
  const replies = session.open_receiver({ ...pair, source: '/management' });
  await once(replies, 'receiver_open');
  return async (subject, to, body) => {
    requests.send({ subject, to, reply_to: '$me', message_id: randomUUID(), body });
    const [{ message }] = await once(replies, 'message');
    return { status: Number(message.subject), body: message.body };
  };
}

async function declare(connection) {
  const name = `rhea-${randomUUID()}`;
  const ask = await management(connection);
  const { status, body } = await ask('PUT', `/queues/${name}`, { arguments: { 'x-queue-type': 'quorum', 'x-expires': 300_000 } });
  assert.deepEqual([status, body.name, body.type], [201, name, 'quorum']);
  return { name, address: `/queues/${name}`, ask };
}

async function topology(connection) {
  const { name, ask } = await declare(connection);
  const binding = { source: 'amq.headers', destination_queue: name, binding_key: '', arguments: { size: 7 } };
  assert.equal((await ask('POST', '/bindings', binding)).status, 204);
  const query = `/bindings?src=amq.headers&dstq=${name}&key=`;
  const [{ location }] = (await ask('GET', query, null)).body;
  assert.equal((await ask('DELETE', location, null)).status, 204);
  assert.deepEqual((await ask('GET', query, null)).body, []);
  assert.equal((await ask('PUT', `/queues/${name}`, { arguments: { 'x-queue-type': 'classic' } })).status, 409);
}

async function outcomes(connection) {
  const { address } = await declare(connection);
  const sender = await openSender(connection, address);
  sender.send({ durable: true, body: { order: 7 } });
  await once(sender, 'accepted');
  const receiver = connection.open_receiver({ source: address, autoaccept: false, credit_window: 0 });
  const next = async () => {
    receiver.add_credit(1);
    return (await once(receiver, 'message'))[0];
  };
  (await next()).delivery.modified({ delivery_failed: true, message_annotations: { 'x-why': 'busy' } });
  const { message, delivery } = await next();
  assert.deepEqual([message.body, message.delivery_count, message.message_annotations['x-why']], [{ order: 7 }, 1, 'busy']);
  delivery.accept();
  receiver.add_credit(5);
  receiver.drain_credit();
  await once(receiver, 'receiver_drained');
}

async function otherProtocol(connection) {
  const { name, address } = await declare(connection);
  const old = await amqplib.connect(urls.at(-1));
  const channel = await old.createConfirmChannel();
  const sender = await openSender(connection, address);
  sender.send({ correlation_id: 'c', application_properties: { id: rhea.types.wrap_uuid(rhea.string_to_uuid(randomUUID())) }, body: rhea.message.data_section(Buffer.from('there')) });
  await once(sender, 'accepted');
  const there = await channel.get(name, { noAck: true });
  assert.deepEqual([there.content.toString(), there.properties.correlationId], ['there', 'c']);
  channel.sendToQueue(name, Buffer.from('back'), { headers: { price: { '!': 'decimal', value: { places: 2, digits: 150 } } } });
  const [{ message }] = await once(connection.open_receiver(address), 'message');
  assert.deepEqual([message.body.content.toString(), message.application_properties.price], ['back', 1.5]);
  await old.close();
}

async function nodeLoss(connection) {
  const { address } = await declare(await connect(urls[0]));
  const [sender, receiver, count] = [await openSender(connection, address), connection.open_receiver(address), 600];
  const received = [];
  const drained = new Promise((resolve) => receiver.on('message', ({ message }) => received.push(message.body) === count && resolve()));
  for (let i = 0; i < count; i++) {
    if (i === count / 2) {
      console.log('kill the first node');
      await once(process.stdin, 'data');
    }
    sender.send({ durable: true, body: i });
    await once(sender, 'accepted');
  }
  await drained;
  assert.deepEqual(received, [...Array(count).keys()]);
}

async function main() {
  const connection = await connect(urls.at(-1));
  for (const step of [topology, outcomes, otherProtocol, nodeLoss]) {
    await step(connection);
    console.log('ok:', step.name);
  }
  connection.close();
  await once(connection, 'connection_close');
  process.exit();
}

main();
