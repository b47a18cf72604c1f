"""Mix faults at random, inject each alone, and kill the runtime. All hardware here is emulated.

python benchmarks/guard.py [episodes] [unseen] [mutants] [virtual] [wall] [kill]
"""

import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from common import kept, show

import realgap
from realgap.project.hardware import setup_of
from realgap.runtime.clock import VirtualClock, WallClock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from robots import ROD
from runtime.episodes import MUTANTS, episode
from runtime.toy import FAULTS, inject

CLOCKS = {"virtual": (VirtualClock, 300), "wall": (WallClock, 100)}  # with the trials of a fault
EPISODES, MUTANT_EPISODES = 10_000, 300
KILLS, TIMEOUT = 100, 0.1  # s


def episodes(first: int = 0) -> None:
    began = time.process_time()
    outcomes = [episode(first + k) for k in range(EPISODES)]
    unsafe = {first + k: outcome.unsafe[0] for k, outcome in enumerate(outcomes) if outcome.unsafe}
    commands = sum(outcome.commands for outcome in outcomes)
    figures = [EPISODES, commands, len(unsafe), time.process_time() - began]
    show(["episodes", "commands", "unsafe episodes", "CPU s"], [figures])
    met = sum((outcome.faults for outcome in outcomes), Counter())
    phases, kinds = ("start", "approach", "run", "stop"), sorted({kind for _, kind in met})
    show(["faults, by phase", *phases], [[k, *(met[p, k] for p in phases)] for k in kinds])
    for seed, what in unsafe.items():
        print(f"Seed {seed}: {what}.")


def mutants() -> None:
    rows = []
    for name, mutant in MUTANTS.items():
        with mutant:
            found = sum(bool(episode(seed).unsafe) for seed in range(MUTANT_EPISODES))
        rows.append([name, MUTANT_EPISODES, found])
    show(["fault put back", "episodes", "found unsafe"], rows)


def trials(clock: str, fault: str) -> list[dict]:
    make, count = CLOCKS[clock]
    return [vars(inject(fault, seed, make())) for seed in range(count)]


def faults(clock: str) -> None:
    rows = []
    for fault, kind in FAULTS.items():
        done = kept(f"guard/{clock}/{fault}", partial(trials, clock, fault))
        # On a busy computer, a deadline may really be missed before the fault is injected.
        periods = [trial["periods"] for trial in done if trial["kind"] == kind]
        outside = sum(trial["out_of_limit"] for trial in done)
        figures = float(np.median(periods)), max(periods), sum(p > 2 + 1e-6 for p in periods)
        rows.append([fault, len(done), len(periods), *figures, outside])
    header = ["trials", "named rightly", "median periods", "worst", "over 2", "out of limit"]
    show([f"fault, {clock} clock", *header], rows)


def kills() -> list[dict]:
    """For each: the server's words, the s from the kill to them, and whether the log is whole."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "rod.xml").write_text(ROD)
        (folder / "push.csv").write_text("time,pivot.command\n0,1\n600,1\n")
        project = realgap.init(folder / "rod.xml", folder / "p")
        setup = setup_of(project, stop="damp", timeout=TIMEOUT, read_time=1, max_late=1)
        setup.save(folder / "deploy.json")
        command = [sys.executable, "-m", "realgap", "serve", "p", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                return [kill_once(folder / str(k), server, address) for k in range(KILLS)]
            finally:
                server.kill()


def kill_once(out: Path, server: subprocess.Popen, address: str) -> dict:
    command = [sys.executable, "-m", "realgap.runtime", "--driver", address, "--yes"]
    command += ["--play", "push.csv", "--out", str(out)]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=out.parent, **quiet) as runtime:
        server.stdout.readline()  # Ready.
        time.sleep(0.3 + 0.2 * np.random.default_rng(int(out.name)).random())
        runtime.send_signal(signal.SIGKILL)
        killed = time.monotonic()
        said, waited = server.stdout.readline().strip(), time.monotonic() - killed
    text = (out / "record-001.csv").read_text()
    whole = text.endswith("\n") and len({line.count(",") for line in text.splitlines()}) == 1
    return {"said": said, "waited": waited, "whole": whole, "alive": runtime.returncode == -9}


def show_kills() -> None:
    done = [trial for trial in kept("guard/kill", kills) if trial["alive"]]
    waited = [trial["waited"] for trial in done]
    counts = sum("own timeout" in t["said"] for t in done), sum(t["whole"] for t in done)
    header = ["kills", "stopped by timeout", "logs whole", "least s after", "median", "worst"]
    show(header, [[len(done), *counts, min(waited), float(np.median(waited)), max(waited)]])


if __name__ == "__main__":
    parts = {"episodes": episodes, "unseen": partial(episodes, EPISODES), "mutants": mutants}
    parts |= {clock: partial(faults, clock) for clock in CLOCKS} | {"kill": show_kills}
    for part in sys.argv[1:] or parts:
        parts[part]()
