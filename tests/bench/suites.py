"""How each figure of speed is measured. A figure is a median where there are several samples."""

import time
from collections.abc import Callable
from itertools import pairwise
from statistics import median

from processes import family_cpu_seconds, family_mib
from rig import Failure, Rig
from samples import commit_all, essay, write_tree
from terminal import Terminal
from wire import Reply

Figures = dict[str, float]


def key_ms(terminal: Terminal) -> float:
    typed, delays = "", []
    for key in "qzjxkvwqjzxvkwzqxjvk":
        typed += key
        sent = time.monotonic()
        terminal.send(key)
        delays.append((terminal.wait_for(typed) - sent) * 1000)
        terminal.idle(0.08)
    # The first two letters may be on the screen already.
    return median(delays[2:])


def steps_ms(rig: Rig, count: int, arguments: list[str] | None = None) -> list[float]:
    """The gaps between requests, around shell commands that each write a file."""
    rig.model.script = lambda request: (
        Reply(calls=[rig.agent.shell(f"echo {request.results} > out{request.results}.txt")])
        if request.results < count
        else Reply("FINISHED")
    )
    rig.one_shot(arguments)
    # A refused command would make a very quick step.
    if not (rig.work / f"out{count - 1}.txt").exists():
        raise Failure("its commands did not run")
    return [(after - before) * 1000 for (before, _), (after, _) in pairwise(rig.model.arrivals)]


def start(rig: Rig) -> Figures:
    ready = []
    for _ in range(5):
        with rig.terminal(rig.agent.interactive) as terminal:
            ready.append(terminal.wait_ready() * 1000)
    with rig.terminal(rig.agent.interactive) as terminal:
        terminal.wait_ready()
        terminal.idle(4)
        cpu = family_cpu_seconds(terminal.pid)
        terminal.idle(5)
        return {
            "ready ms": median(ready),
            "idle MiB": family_mib(terminal.pid),
            "idle CPU %": (family_cpu_seconds(terminal.pid) - cpu) / 5 * 100,
            "key to screen ms": key_ms(terminal),
        }


def stream(rig: Rig) -> Figures:
    with rig.terminal(rig.agent.interactive) as terminal:
        terminal.wait_ready()
        rig.model.script = lambda _: Reply("WARMED")
        terminal.idle(3)
        terminal.submit("hello")
        terminal.wait_for("WARMED", 90)
        terminal.idle(2)
        rig.model.script = lambda _: Reply(essay(60) + "FINISHED", pause=0.005)
        cpu, drawn = family_cpu_seconds(terminal.pid), terminal.bytes_read
        terminal.submit("explain")
        terminal.wait_for("Part 59", 120)
        return {
            "23 KB stream CPU s": family_cpu_seconds(terminal.pid) - cpu,
            "23 KB stream KiB drawn": (terminal.bytes_read - drawn) / 1024,
            "after stream MiB": family_mib(terminal.pid),
        }


def one_shot(rig: Rig) -> Figures:
    return {
        "one-shot ms": median(rig.one_shot() * 1000 for _ in range(3)),
        "first request KB": rig.model.arrivals[0][1] / 1000,
        "tool step ms": median(steps_ms(rig, 20)),
    }


def sandbox(rig: Rig) -> Figures:
    """Where the sandbox does not work, these commands need approval, and so this fails."""
    if not rig.agent.guarded:
        return {}
    return {"sandboxed tool step ms": median(steps_ms(rig, 20, rig.agent.guarded))}


def resume(rig: Rig) -> Figures:
    """A session of 80 tool steps, each with 8 KB of Markdown."""
    if not rig.agent.resume:
        return {}

    def step(n: int) -> Reply:
        return Reply(essay(20, 20 * n), [rig.agent.shell(f"echo {n}")], piece=4096)

    rig.model.script = lambda it: step(it.results) if it.results < 80 else Reply("FINISHED")
    rig.one_shot()
    with rig.terminal(rig.agent.resume) as terminal:
        terminal.wait_for("FINISHED", 60)
        ready = terminal.wait_ready()
        terminal.idle(3)
        return {
            "resume ms": ready * 1000,
            "resumed MiB": family_mib(terminal.pid),
            "resumed key ms": key_ms(terminal),
        }


def big_tree(rig: Rig) -> Figures:
    write_tree(rig.work, 40_000)
    commit_all(rig.work)
    first, *rest = steps_ms(rig, 10)
    return {"40k files first step ms": first, "40k files step ms": median(rest)}


SUITES: dict[str, Callable[[Rig], Figures]] = {
    suite.__name__: suite for suite in (start, stream, one_shot, sandbox, resume, big_tree)
}
