"""Celery with two workers, one of which loses its node while tasks are running."""

import os
import subprocess
import sys
import time
import uuid

from steps import WAIT_LIMIT, eventually, expect, kill_first_node

URLS = sys.argv[1:]
os.environ["RUN_NAME"] = "celery-" + uuid.uuid4().hex[:8]
os.environ["BROKER_URLS"] = URLS[-1]

from celery_app import add, app, clock, fail, flaky, slow  # noqa: E402 (it reads the environment)


def start_worker(name, urls):
    command = "-m celery --quiet -A celery_app worker --concurrency 2 --loglevel error --hostname".split()
    env = dict(os.environ, BROKER_URLS=" ".join(urls), C_FORCE_ROOT="1")
    return subprocess.Popen([sys.executable, *command, name], env=env, stdin=subprocess.DEVNULL)


def result(task):
    return task.get(timeout=WAIT_LIMIT)


def answering_workers():
    return sorted(name for reply in app.control.ping(timeout=3, limit=2) for name in reply)


def results():
    tasks = [add.apply_async((i, i), priority=i % 10) for i in range(50)]
    expect("results", [result(task) for task in tasks], [2 * i for i in range(50)])
    expect("chain", result((add.s(1, 2) | add.s(3) | add.s(4)).delay()), 10)
    expect("failure", repr(fail.delay().get(timeout=WAIT_LIMIT, propagate=False)), "ValueError('as asked')")
    expect("retries", result(flaky.delay(2)), 2)


def countdown():
    # More waiting tasks than the workers prefetch: they must not keep a prompt one from running.
    for _ in range(8):
        clock.apply_async(countdown=10 * WAIT_LIMIT, expires=11 * WAIT_LIMIT)
    expect("a prompt task passes waiting ones", result(add.delay(1, 1)), 2)
    sent = time.time()
    expect("countdown waits", result(clock.apply_async(countdown=3)) - sent >= 2.9, True)


def remote_control():
    registered = app.control.inspect(timeout=WAIT_LIMIT, limit=2).registered()
    expect("inspect", {name: "add" in tasks for name, tasks in registered.items()}, {"a@test": True, "b@test": True})
    extra = app.main + ".extra"
    app.control.add_consumer(extra, destination=["b@test"], reply=True, timeout=WAIT_LIMIT)
    expect("a queue added by remote control", result(add.apply_async((2, 3), queue=extra)), 5)


def node_loss():
    tasks = [slow.delay(i) for i in range(60)]
    result(tasks[5])
    kill_first_node()
    tasks += [slow.delay(i) for i in range(60, 80)]
    expect("results across the loss of a node", [result(task) for task in tasks], list(range(80)))
    eventually("both workers answer again", lambda: answering_workers() == ["a@test", "b@test"])
    expect("retries afterwards", result(flaky.delay(1)), 1)


def main():
    workers = [start_worker("a@test", URLS), start_worker("b@test", URLS[1:] or URLS)]
    try:
        eventually("both workers answer", lambda: answering_workers() == ["a@test", "b@test"])
        results()
        countdown()
        remote_control()
        node_loss()
        app.control.shutdown()
        expect("shutdown by remote control", [worker.wait(WAIT_LIMIT) for worker in workers], [0, 0])
    finally:
        for worker in workers:
            worker.terminate()


main()
