"""What the Python scenarios share."""

import sys
import time

WAIT_LIMIT = 60  # seconds for any one event, generous for a loaded machine


def kill_first_node():
    print("kill the first node")
    sys.stdin.readline()


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r}, want {want!r}")
    print("ok:", what)


def eventually(what, condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out: {what}")
        time.sleep(0.1)
    print("ok:", what)
