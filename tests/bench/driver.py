"""Drives the workbench's screen through a large job, and takes its cost.

The emulator is slower than what it would measure, so the output is only searched: whatever is
waited for ends in a symbol that has not been drawn before.
"""

import os
import select
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from statistics import median

import processes
from model import in_turn
from rig import Failure, Rig
from terminal import Terminal
from wire import Reply

MAX_SECONDS = 300
MAX_MIB = 4096
# Work is over when this long has passed with no output and next to no CPU.
QUIET_SECONDS = 0.3


@dataclass(frozen=True)
class Cost:
    seconds: float
    # Its own: the commands that it runs are not counted, here or in the memory.
    cpu_seconds: float
    peak_mib: float
    # These are taken when the job is done.
    key_ms: float
    descriptors: int
    threads: int
    children: int


class Driver:
    def __init__(self, rig: Rig, terminal: Terminal) -> None:
        self.rig, self.terminal, self.pid = rig, terminal, terminal.pid
        self.symbols = map(chr, count(ord("一")))
        self.recent: deque[bytes] = deque(maxlen=100)
        self.started, self.cpu_before, self.checked = terminal.started, 0.0, 0.0

    def begin(self) -> None:
        """What came before is not part of the job."""
        self.settle()
        self.started, self.cpu_before = time.monotonic(), processes.cpu_seconds(self.pid)

    def read(self, seconds: float) -> bytes:
        if data := self.terminal.read(seconds):
            self.recent.append(data)
        if self.terminal.is_closed:
            raise self.failure("it exited")
        if (now := time.monotonic()) > self.checked + 0.1:
            self.checked = now
            if now > self.started + MAX_SECONDS:
                raise self.failure(f"not done after {MAX_SECONDS} s")
            if processes.peak_mib(self.pid) > MAX_MIB:
                raise self.failure(f"it took over {MAX_MIB} MiB")
        return data

    def failure(self, what: str) -> Failure:
        self.terminal.screen.feed(b"".join(self.recent))
        # The emulator has missed what came before, so ask for the whole screen again.
        with suppress(OSError):
            self.terminal.send("\x0c")
            self.terminal.idle(1)
        return Failure(f"{what}\n{self.terminal.screen.text()}")

    def wait_for(self, symbol: str) -> None:
        wanted, seen = symbol.encode(), b""
        while wanted not in seen:
            seen = seen[-len(wanted) :] + self.read(0.1)

    def settle(self) -> float:
        """Returns the moment at which the work ended."""
        busy, cpu = time.monotonic(), processes.cpu_seconds(self.pid)
        while time.monotonic() < busy + QUIET_SECONDS:
            if self.read(0.01) or processes.cpu_seconds(self.pid) > cpu + 0.002:
                busy, cpu = time.monotonic(), processes.cpu_seconds(self.pid)
        return busy

    def key_ms(self) -> float:
        symbol, sent = next(self.symbols), time.monotonic()
        self.terminal.send(symbol)
        self.wait_for(symbol)
        return (time.monotonic() - sent) * 1000

    def paste(self, text: str) -> None:
        fd, left = self.terminal.fd, memoryview(f"\x1b[200~{text}\x1b[201~".encode())
        # A blocked write would leave the output unread, and the limits unchecked.
        os.set_blocking(fd, False)
        while left:
            select.select([fd], [fd], [], 0.1)
            with suppress(BlockingIOError):
                left = left[os.write(fd, left[: 1 << 16]) :]
            self.read(0)
        os.set_blocking(fd, True)

    def turn(self, steps: Iterable[Reply] = (), answer: Reply | None = None) -> None:
        """Sends a message, and waits until the end of the answer is drawn."""
        answer, symbol = answer or Reply("Done."), next(self.symbols)
        last = replace(answer, text=f"{answer.text}\n\n{symbol}")
        self.rig.model.script = in_turn(chain(steps, [last]))
        self.terminal.send("go on\r")
        self.wait_for(symbol)

    def expect_sent(self, text: str) -> None:
        """A refusal is cheap at any size, so each case checks that its job was done."""
        if text.encode() not in self.rig.model.latest:
            end = self.rig.model.latest.rpartition(b'"role"')[2][:500].decode(errors="replace")
            raise Failure(f"the model was not sent {text[:50]!r}\n{end}")

    def cost(self) -> Cost:
        return Cost(
            seconds=self.settle() - self.started,
            cpu_seconds=processes.cpu_seconds(self.pid) - self.cpu_before,
            peak_mib=processes.peak_mib(self.pid),
            descriptors=processes.descriptors(self.pid),
            threads=processes.threads(self.pid),
            children=len(processes.family(self.pid)) - 1,
            key_ms=median(self.key_ms() for _ in range(5)),
        )


@contextmanager
def fresh(rig: Rig) -> Iterator[Driver]:
    """A new session, whose start is not counted."""
    with rig.terminal(rig.agent.interactive) as terminal:
        terminal.wait_ready()
        driver = Driver(rig, terminal)
        driver.begin()
        yield driver
