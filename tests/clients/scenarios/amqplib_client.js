// amqplib: routing, a retry loop, cancel notification, and a stream of confirms that loses a node.
'use strict';

const amqp = require('amqplib');
const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');

const urls = process.argv.slice(2);
const uniqueName = () => `amqplib-${randomUUID()}`;

async function declare(channel, options = {}) {
  return (await channel.assertQueue(uniqueName(), { expires: 300_000, ...options })).queue;
}

// Resolves with the first delivery for which last returns true. null stands for a cancel.
function consumeUntil(channel, queue, last) {
  return new Promise((resolve, reject) => {
    channel.consume(queue, (message) => last(message) && resolve(message)).catch(reject);
  });
}

async function killFirstNode() {
  console.log('kill the first node');
  await once(process.stdin, 'data');
  process.stdin.destroy();
}

// amqplib sends each integer in the narrowest type that holds it.
async function routing(channel) {
  const { exchange } = await channel.assertExchange(uniqueName(), 'headers', { autoDelete: true });
  const [matched, copied] = [await declare(channel, { maxLength: 5 }), await declare(channel)];
  await channel.assertQueue(matched, { expires: 300_000, arguments: { 'x-max-length': { '!': 'long', value: 5 } } });
  await channel.bindQueue(matched, exchange, '', { size: { '!': 'long', value: 7 } });
  channel.publish(exchange, '', Buffer.from('seven'), { headers: { size: 7 } });
  channel.publish(exchange, '', Buffer.from('eight'), { headers: { size: 8 } });
  channel.sendToQueue(matched, Buffer.from('copy'), { BCC: copied });
  await channel.waitForConfirms();
  assert.equal((await channel.checkQueue(matched)).messageCount, 2);
  const copy = await channel.get(copied, { noAck: true });
  assert.equal(copy.content.toString(), 'copy');
  assert.equal(copy.properties.headers.BCC, undefined);
}

async function retryLoop(channel) {
  const work = uniqueName();
  const wait = await declare(channel, { messageTtl: 20, deadLetterExchange: '', deadLetterRoutingKey: work });
  await channel.assertQueue(work, { expires: 300_000, deadLetterExchange: '', deadLetterRoutingKey: wait });
  channel.sendToQueue(work, Buffer.from('job'));
  const job = await consumeUntil(channel, work, (message) => {
    if (message.properties.headers['x-death']?.[0].count === 3) return true;
    channel.nack(message, false, false);
    return false;
  });
  assert.equal(job.properties.headers['x-first-death-reason'], 'rejected');
  channel.ack(job);
}

async function cancelNotification(channel) {
  const queue = await declare(channel);
  const cancelled = consumeUntil(channel, queue, () => true);
  await channel.deleteQueue(queue);
  assert.equal(await cancelled, null);
}

// Both ends are on surviving nodes, so they must see every message once, in order.
async function nodeLoss(publisher) {
  const count = 3000;
  const connection = await amqp.connect(urls[1] ?? urls[0]);
  const consumer = await connection.createChannel();
  await consumer.prefetch(50);
  const queues = [await declare(publisher), await declare(publisher), await declare(publisher)];
  const drained = queues.map((queue) => {
    let next = 0;
    return consumeUntil(consumer, queue, (message) => {
      assert.equal(Number(message.content), next++);
      assert.equal(message.fields.redelivered, false);
      consumer.ack(message);
      return next === count;
    });
  });
  let killed;
  for (let i = 0; i < count; i++) {
    if (i === count / 3) killed = killFirstNode();
    if (i === (2 * count) / 3) await killed;
    for (const queue of queues) publisher.sendToQueue(queue, Buffer.from(String(i)), { persistent: true });
    if (i % 50 === 49) await publisher.waitForConfirms();
  }
  await Promise.all(drained);
  await consumer.close();
  await connection.close();
}

async function main() {
  const connection = await amqp.connect(urls.at(-1));
  await connection.updateSecret(Buffer.from(new URL(urls.at(-1)).password), 'rotation');
  for (const step of [routing, retryLoop, cancelNotification, nodeLoss]) {
    const channel = await connection.createConfirmChannel();
    await step(channel);
    await channel.close();
    console.log('ok:', step.name);
  }
  await connection.close();
}

main();
