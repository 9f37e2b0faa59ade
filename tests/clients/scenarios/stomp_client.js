// stomp.js over WebSockets: acknowledgements, transactions, replies, binary bodies, amqplib at the other end, and the loss of a node.
'use strict';

const amqplib = require('amqplib');
const assert = require('node:assert/strict');
const WebSocket = require('ws');
const { Client } = require('@stomp/stompjs');
const { EventEmitter, on, once } = require('node:events');
const { randomUUID } = require('node:crypto');

const web = process.env.WEB_STOMP_ADDRESSES.split(',');

async function connect(address) {
  const events = new EventEmitter();
  const messages = on(events, 'message');
  const client = new Client({
    webSocketFactory: () => new WebSocket(`ws://${address}/ws`, ['v12.stomp']),
    connectHeaders: { login: 'guest', passcode: 'guest' }, heartbeatIncoming: 1000, heartbeatOutgoing: 1000, reconnectDelay: 0,
    onConnect: () => events.emit('connect'),
    onStompError: (frame) => assert.fail(frame.body),
    onUnhandledMessage: (message) => events.emit('message', message),
  });
  client.next = async () => (await messages.next()).value[0];
  client.confirmed = (act) => new Promise((resolve) => {
    const receipt = randomUUID();
    client.watchForReceipt(receipt, resolve);
    act({ receipt });
  });
  client.send = (destination, body, headers) => client.confirmed((receipt) => client.publish({ destination, body, headers: { ...headers, ...receipt } }));
  client.listen = (destination, headers) => client.confirmed((receipt) => client.subscribe(destination, client.onUnhandledMessage, { ...headers, ...receipt }));
  client.activate();
  await once(events, 'connect');
  return client;
}

async function acknowledgements(client) {
  await client.listen('/queue/work', { ack: 'client-individual' });
  await client.send('/queue/work', 'größe', { note: 'b:c\nd' });
  (await client.next()).nack();
  const again = await client.next();
  assert.deepEqual([again.body, again.headers.redelivered, again.headers.note], ['größe', 'true', 'b:c\nd']);
  const transaction = client.begin();
  again.ack({ transaction: transaction.id });
  client.publish({ destination: '/queue/work', binaryBody: Uint8Array.of(0, 255), headers: { transaction: transaction.id } });
  await new Promise((resolve) => setTimeout(resolve, 3000)); // Only heart-beats keep it open.
  transaction.commit();
  const binary = await client.next();
  assert.deepEqual([...binary.binaryBody], [0, 255]);
  binary.ack();
}

async function otherProtocol(client) {
  const other = await amqplib.connect(process.argv.at(-1));
  const channel = await other.createChannel();
  await channel.assertQueue('asked');
  await channel.consume('asked', ({ content, properties: { replyTo, correlationId } }) => {
    channel.sendToQueue(replyTo, Buffer.from(`${content}!`), { correlationId });
  }, { noAck: true });
  await client.send('/amq/queue/asked', 'now', { 'reply-to': '/temp-queue/mine', 'correlation-id': 'c' });
  const { body, headers } = await client.next();
  assert.deepEqual([body, headers.subscription, headers['correlation-id']], ['now!', '/temp-queue/mine', 'c']);
  await other.close();
}

async function nodeLoss(client) {
  const durable = { id: 'news', durable: true, 'auto-delete': false, ack: 'client' };
  await (await connect(web[0])).listen('/topic/news.#', durable);
  for (let i = 0; i < 100; i++) {
    if (i === 50) {
      console.log('kill the first node');
      await once(process.stdin, 'data');
    }
    await client.send('/topic/news.sport', `${i}`, { persistent: true });
  }
  await client.listen('/topic/news.#', durable);
  for (const received = new Set(); received.size < 100;) received.add((await client.next()).body);
}

async function main() {
  const client = await connect(web.at(-1));
  for (const step of [acknowledgements, otherProtocol, nodeLoss]) {
    await step(client);
    console.log('ok:', step.name);
  }
  await client.deactivate();
  process.exit();
}

main();
