"""pika: confirms and returns, RPC, transactions, and a work queue that loses a node."""

import decimal
import sys
import uuid

import pika
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, NackError, UnroutableError

from steps import WAIT_LIMIT, expect, kill_first_node

NODES = [pika.URLParameters(url) for url in sys.argv[1:]]
PERSISTENT = pika.BasicProperties(delivery_mode=2)


def connect(nodes):
    return pika.BlockingConnection(nodes).channel()


def declare(channel, **arguments):
    arguments = {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}
    name = "pika-" + uuid.uuid4().hex
    return channel.queue_declare(name, durable=True, arguments={"x-expires": 300_000, **arguments}).method.queue


def deliveries(channel, queue, **options):
    for delivery in channel.consume(queue, inactivity_timeout=WAIT_LIMIT, **options):
        if delivery[0] is None:
            raise AssertionError(f"timed out waiting for a delivery from {queue}")
        yield delivery


def raised(kind, action):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__} was raised")


def confirms():
    channel = connect(NODES)
    channel.confirm_delivery()
    queue = declare(channel, max_length=1, overflow="reject-publish")
    headers = {"text": "é", "large": 2**40, "price": decimal.Decimal("1.25"), "list": [1, None, {"a": True}]}
    channel.basic_publish("", queue, b"kept", pika.BasicProperties(headers=headers))
    raised(NackError, lambda: channel.basic_publish("", queue, b"one too many"))
    returned = raised(UnroutableError, lambda: channel.basic_publish("", queue + "?", b"lost", mandatory=True))
    expect("returned body", returned.messages[0].body, b"lost")
    expect("headers", channel.basic_get(queue, auto_ack=True)[1].headers, headers)
    closed = raised(ChannelClosedByBroker, lambda: channel.queue_declare(queue + "?", passive=True))
    expect("reply text", closed.reply_text, f"NOT_FOUND - no queue '{queue}?' in vhost '/'")


def direct_reply_to():
    client, server = connect(NODES), connect(NODES[-1:])
    requests, replies = declare(server), []
    client.basic_consume("amq.rabbitmq.reply-to", lambda *delivery: replies.append(delivery[-1]), auto_ack=True)
    client.basic_publish("", requests, b"ping", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    _, properties, body = next(deliveries(server, requests, auto_ack=True))
    server.basic_publish("", properties.reply_to, body.upper())
    client.connection.process_data_events(WAIT_LIMIT)
    expect("direct reply", replies, [b"PING"])


def transaction_and_dead_letter():
    channel = connect(NODES)
    dead = declare(channel)
    queue = declare(channel, message_ttl=50, dead_letter_exchange="", dead_letter_routing_key=dead)
    channel.tx_select()
    channel.basic_publish("", queue, b"rolled back")
    channel.tx_rollback()
    channel.basic_publish("", queue, b"committed")
    channel.tx_commit()
    _, properties, body = next(deliveries(channel, dead, auto_ack=True))
    expect("dead letter", (body, properties.headers["x-death"][0]["reason"]), (b"committed", "expired"))


def node_loss():
    """The publisher's node survives, so it sees no error. The consumer's dies, so it connects again."""
    publisher, consumer = connect(NODES[-1:]), connect(NODES)
    publisher.confirm_delivery()
    queue, seen, count = declare(publisher), set(), 400

    def publish(numbers):
        for number in numbers:
            publisher.basic_publish("", queue, str(number), PERSISTENT)

    def consume(channel, until):
        channel.basic_qos(prefetch_count=20)
        for method, _, body in deliveries(channel, queue):
            if int(body) in seen and not method.redelivered:
                raise AssertionError(f"{body} came again without the redelivered flag")
            seen.add(int(body))
            channel.basic_ack(method.delivery_tag)
            if len(seen) >= until:
                return

    publish(range(count // 2))
    consume(consumer, until=count // 4)
    kill_first_node()
    publish(range(count // 2, count))
    try:
        consume(consumer, until=count)
    except AMQPConnectionError:
        consume(connect(NODES), until=count)
    expect("messages lost with a node", set(range(count)) - seen, set())


confirms()
direct_reply_to()
transaction_and_dead_letter()
node_loss()
