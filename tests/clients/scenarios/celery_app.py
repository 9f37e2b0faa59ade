"""The application that celery_client.py and its workers share, configured through the environment."""

import os
import time

from celery import Celery

RUN = os.environ["RUN_NAME"]  # keeps runs on one broker apart
QUORUM = os.environ["QUEUE_TYPE"] == "quorum"

app = Celery(RUN, broker=os.environ["BROKER_URLS"].split(), backend="rpc://")
app.conf.update(
    task_default_queue=RUN,
    control_exchange=RUN,
    event_exchange=RUN + ".events",
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    worker_send_task_events=True,
    broker_transport_options={"confirm_publish": True},
)
if QUORUM:
    # Delayed delivery on quorum queues needs a topic exchange.
    app.conf.update(task_default_queue_type="quorum", task_default_exchange_type="topic")
else:
    app.conf.update(task_queue_max_priority=9)


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="clock")
def clock():
    return time.time()


@app.task(name="fail")
def fail():
    raise ValueError("as asked")


@app.task(name="flaky", bind=True, max_retries=3)
def flaky(self, failures):
    if self.request.retries < failures:
        raise self.retry(countdown=1)
    return self.request.retries


@app.task(name="slow")
def slow(value):
    time.sleep(0.1)
    return value
