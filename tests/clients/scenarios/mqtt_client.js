// MQTT.js: every version and QoS, WebSockets, amqplib at the other end, and a session that outlives its node.
'use strict';

const amqplib = require('amqplib');
const assert = require('node:assert/strict');
const mqtt = require('mqtt');
const { on, once } = require('node:events');

const addresses = (name) => process.env[name].split(',');
const [tcp, web] = [addresses('MQTT_ADDRESSES'), addresses('WEB_MQTT_ADDRESSES')];

async function connect(url, options) {
  const client = mqtt.connect(url, { protocolVersion: 5, reconnectPeriod: 0, ...options });
  const messages = on(client, 'message');
  client.next = async () => (await messages.next()).value[2];
  await once(client, 'connect');
  return client;
}

async function everyVersionAndQoS() {
  for (const options of [{ protocolId: 'MQIsdp', protocolVersion: 3 }, { protocolVersion: 4 }, {}]) {
    const [subscriber, publisher] = [await connect(`ws://${web[1]}/ws`, options), await connect(`mqtt://${tcp[2]}`, options)];
    assert.equal((await subscriber.subscribeAsync('levels/+', { qos: 2 }))[0].qos, 2);
    for (const qos of [0, 1, 2]) {
      const payload = Buffer.alloc(400_000, qos);
      await publisher.publishAsync(`levels/${qos}`, payload, { qos });
      const got = await subscriber.next();
      assert.deepEqual([got.topic, got.qos, got.payload], [`levels/${qos}`, qos, payload]);
    }
    await Promise.all([subscriber.endAsync(), publisher.endAsync()]);
  }
}

async function otherProtocol() {
  const other = await amqplib.connect(process.argv.at(-1));
  const [channel, client] = [await other.createChannel(), await connect(`mqtt://${tcp[1]}`)];
  const { queue } = await channel.assertQueue('', { exclusive: true });
  await channel.bindQueue(queue, 'amq.topic', 'ask.*');
  await channel.consume(queue, ({ content, properties: { headers, correlationId } }) => {
    channel.publish('amq.topic', headers['x-reply-to-topic'], Buffer.from(`${content}!`), { correlationId, headers: { unit: headers.unit } });
  }, { noAck: true });
  await client.subscribeAsync('answer/me', { properties: { subscriptionIdentifier: 9 } });
  await client.publishAsync('ask/time', 'now', { qos: 1, properties: { responseTopic: 'answer/me', correlationData: Buffer.from('c'), userProperties: { unit: 's' } } });
  const { payload, properties } = await client.next();
  assert.deepEqual([`${payload}`, `${properties.correlationData}`, properties.userProperties.unit, properties.subscriptionIdentifier], ['now!', 'c', 's', 9]);
  await Promise.all([client.endAsync(), other.close()]);
}

async function nodeLoss() {
  const servers = tcp.map((address) => new URL(`mqtt://${address}`)).map(({ hostname: host, port }) => ({ host, port }));
  const roaming = (clientId) => connect(`mqtt://${tcp[0]}`, { clientId, servers, clean: false, reconnectPeriod: 100, properties: { sessionExpiryInterval: 600 } });
  const [subscriber, publisher, count] = [await roaming('subscriber'), await roaming('publisher'), 600];
  const [received, published] = [[], []];
  subscriber.removeAllListeners('error').on('error', () => {}).on('message', (_, payload) => received.push(Number(payload)));
  publisher.removeAllListeners('error').on('error', () => {});
  await subscriber.subscribeAsync('counted', { qos: 2 });
  for (let i = 0; i < count; i++) {
    published.push(publisher.publishAsync('counted', `${i}`, { qos: 2 }));
    if (i === count / 2) {
      await published[count / 4];
      console.log('kill the first node');
      await once(process.stdin, 'data');
    }
  }
  await Promise.all(published);
  await publisher.publishAsync('counted', `${count}`, { qos: 2 });
  while (received.at(-1) !== count) await once(subscriber, 'message').catch(() => {});
  assert.deepEqual(received.sort((a, b) => a - b), [...Array(count + 1).keys()]);
}

async function main() {
  for (const step of [everyVersionAndQoS, otherProtocol, nodeLoss]) {
    await step();
    console.log('ok:', step.name);
  }
  process.exit();
}

main();
