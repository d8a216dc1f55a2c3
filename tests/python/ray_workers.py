"""Runs in each worker of the test's Ray cluster: logs its loads and calls, and holds one worker part way if asked."""

import functools
import os
import signal
from pathlib import Path

CALLS_BEFORE_HOLD = 3


def watch():
    import milrun

    for owner, method in ((milrun.Model, "predict"), (milrun.Transcriber, "transcribe")):
        owner.__init__ = logged(owner.__init__, "load")
        setattr(owner, method, logged(getattr(owner, method), "call"))


def logged(function, event):
    count = 0

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        import ray

        nonlocal count
        folder = Path(os.environ["WATCH_FOLDER"])
        with (folder / "log").open("a") as log:
            log.write(f"{event} {os.getpid()} {ray.get_runtime_context().get_node_id()}\n")
        count += 1
        if count > CALLS_BEFORE_HOLD and claim(folder):
            while True:
                signal.pause()
        return function(*arguments, **options)

    return wrapper


def claim(folder):
    try:
        (folder / "hold").rename(folder / f"held-{os.getpid()}")
    except FileNotFoundError:
        return False
    return True
