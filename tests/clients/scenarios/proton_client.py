"""Qpid Proton, over AMQP 1.0: its own examples' addresses and bodies, outcomes, and request and reply."""

import sys
import uuid

from proton import Message
from proton.utils import BlockingConnection, LinkDetached

from steps import expect, kill_first_node

connection = BlockingConnection(sys.argv[-1], timeout=60, allowed_mechs="PLAIN", allow_insecure_mechs=True)
queue = f"proton-{uuid.uuid4()}"

sender, receiver = connection.create_sender(queue), connection.create_receiver(queue)
sent = Message(id=uuid.uuid4(), subject="é", properties={"n": 1}, body={"items": [1, 2.5, "x" * 200_000]})
sender.send(sent)
receiver.receive()
receiver.release(delivered=False)
got = receiver.receive()
receiver.accept()
expect("a released message comes again whole", (got.id, got.subject, got.properties, got.body, got.first_acquirer), (sent.id, "é", {"n": 1}, sent.body, False))

kill_first_node()
replies = connection.create_receiver(None, dynamic=True)
sender.send(Message(reply_to=replies.link.remote_source.address, body="ask"))
request = receiver.receive()
receiver.accept()
connection.create_sender(None, name="relay").send(Message(address=request.reply_to, body="answer"))
expect("a reply reaches a dynamic link", replies.receive().body, "answer")

try:
    connection.create_receiver("/queues/missing")
    raise AssertionError("a missing queue was attached")
except LinkDetached as refusal:
    expect("a missing queue", refusal.condition, "amqp:not-found")
connection.close()
