"""Jobs for the tests. Workers cannot import this file: it has to travel with them."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from realgap import InputError


def product(seed, diary=None):
    if diary:
        with Path(diary).open("a") as file:
            file.write(f"{seed}\n")
    matrix = np.random.default_rng(seed).standard_normal((200, 200))
    Path("out/deep").mkdir()
    Path("out/deep/echo.txt").write_text(Path("given/inner/note.txt").read_text() + str(seed))
    return {"corner": (matrix @ matrix)[0, :2], "threads": os.environ["OMP_NUM_THREADS"]}


def stall(signs):
    """The first attempt tells its process and its worker's, and never ends."""
    if not Path(signs).exists():
        Path(signs + ".new").write_text(f"{os.getpid()} {os.getppid()}")
        Path(signs + ".new").rename(signs)
        time.sleep(600)
    return "second attempt"


def fail(how):
    print("so far so good", flush=True)
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "refused":
        raise InputError("a.csv is empty.")
    return 1 / 0 if how == "raised" else object()
