// RabbitMQ's JavaScript stream client, beside amqplib.

const assert = require('node:assert/strict');
const { once } = require('node:events');
const amqplib = require('amqplib');
const { Offset, connect } = require('rabbitmq-stream-js-client');
const { CompressionType } = require('rabbitmq-stream-js-client/dist/compression');

const urls = process.argv.slice(2);
const addresses = process.env.STREAM_ADDRESSES.split(',').map((address) => address.split(':'));
const open = (node) => connect({ hostname: addresses[node][0], port: Number(addresses[node][1]), username: 'guest', password: 'guest', vhost: '/' });

async function until(what, holds) {
  for (const deadline = Date.now() + 30_000; !(await holds()); await new Promise((resolve) => setTimeout(resolve, 20))) {
    assert.ok(Date.now() < deadline, `waited in vain for ${what}`);
  }
  console.log('ok:', what);
}

async function read(client, stream, options) {
  const got = [];
  const consumer = await client.declareConsumer({ stream, offset: Offset.first(), ...options }, (message) => got.push(message));
  return { consumer, got, bodies: () => got.map(({ content }) => content.toString()).join(' ') };
}

async function main() {
  const [stream, client] = [`js-${Date.now()}`, await open(1)];
  await client.createStream({ stream, arguments: { 'max-age': '1h', 'max-length-bytes': 1e9 } });
  const publisher = await client.declarePublisher({ stream, publisherRef: 'js' });
  let confirmed = 0;
  publisher.on('publish_confirm', (error, ids) => { confirmed += error ? NaN : ids.length; });
  for (const id of [1n, 2n, 2n]) await publisher.send(Buffer.from(`plain${id}`), { publishingId: id, applicationProperties: { n: 7 } });
  await until('the confirms', () => confirmed === 3);
  assert.equal(await publisher.getLastPublishingId(), 2n);
  const batcher = await client.declarePublisher({ stream }, () => 'batch');
  const unfiltered = await client.declarePublisher({ stream });
  await unfiltered.sendSubEntries([{ content: Buffer.from('zip1') }, { content: Buffer.from('zip2') }], CompressionType.Gzip);
  const all = await read(client, stream, { consumerRef: 'app' });
  await until('a batch', () => all.got.length === 4);
  await batcher.send(Buffer.from('marked'));
  await until('a filter value', () => all.got.length === 5);

  const old = await amqplib.connect(urls[1]);
  const channel = await old.createConfirmChannel();
  channel.sendToQueue(stream, Buffer.from('amqp'), { messageId: 'm', contentType: 'text/plain', persistent: true, headers: { n: 'eight', nested: { a: 1 } } });
  await channel.waitForConfirms();
  const everything = 'plain1 plain2 zip1 zip2 marked amqp';
  await until('what amqplib wrote', () => all.bodies() === everything);
  assert.deepEqual([all.got[5].offset, all.got[5].messageProperties.messageId, all.got[5].applicationProperties.n], [5n, 'm', 'eight']);
  const picked = await read(client, stream, { filter: { values: ['batch'], postFilterFunc: () => true, matchUnfiltered: false } });
  await until('a filter', () => picked.bodies() === 'marked');
  await all.consumer.storeOffset(4n);
  assert.equal(await all.consumer.queryOffset(), 4n);

  const [first, second] = [await open(1), await open(2)];
  const member = { singleActive: true, consumerRef: 'group', consumerUpdateListener: async () => Offset.offset(5n) };
  const [active, waiting] = [await read(first, stream, member), await read(second, stream, member)];
  await until('the active member', () => active.bodies() === 'amqp');
  assert.equal(waiting.bodies(), '');
  await first.close();
  await until('its successor', () => waiting.bodies() === 'amqp');
  await second.close();

  await client.createSuperStream({ streamName: `${stream}-super` }, undefined, 3);
  const spread = await client.declareSuperStreamPublisher({ superStream: `${stream}-super` }, (content) => content);
  const seen = new Set();
  await client.declareSuperStreamConsumer({ superStream: `${stream}-super`, offset: Offset.first() }, (message) => seen.add(message.content.toString()));
  for (let i = 0; i < 30; i++) await spread.send(Buffer.from(`key${i}`), {});
  await until('a super stream', () => seen.size === 30);
  await client.close();

  const bodies = [];
  await channel.prefetch(100);
  await channel.consume(stream, (message) => bodies.push(message.content.toString()), { arguments: { 'x-stream-offset': 'first' } });
  console.log('kill the first node');
  await once(process.stdin, 'data');
  const later = await open(2);
  await (await later.declarePublisher({ stream })).send(Buffer.from('later'));
  await until('amqplib to read all', () => bodies.join(' ') === `${everything} later`);
}

main().then(() => process.exit(0), (error) => {
  console.error(error);
  process.exit(1);
});
