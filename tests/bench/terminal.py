"""Runs a program in a pseudo-terminal."""

import fcntl
import os
import pty
import select
import signal
import struct
import termios
import time
from contextlib import suppress
from pathlib import Path

import processes
from screen import Screen

COLUMNS, ROWS = 140, 40


class Terminal:
    def __init__(self, argv: list[str], env: dict[str, str], folder: Path) -> None:
        self.screen = Screen(COLUMNS, ROWS)
        self.bytes_read, self.last_output, self.is_closed = 0, 0.0, False
        self.started = time.monotonic()
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            try:
                fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
                os.chdir(folder)
                colours = {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
                os.execve(argv[0], argv, env | colours)
            finally:
                os._exit(127)

    def read(self, seconds: float) -> bytes:
        """One read's worth of output, which the screen does not get."""
        if not select.select([self.fd], [], [], seconds)[0]:
            return b""
        try:
            data = os.read(self.fd, 1 << 16)
        except OSError:
            self.is_closed = True
            time.sleep(seconds)
            return b""
        self.last_output = time.monotonic()
        self.bytes_read += len(data)
        return data

    def pump(self, seconds: float) -> None:
        if data := self.read(seconds):
            for answer in self.screen.feed(data):
                os.write(self.fd, answer)

    def send(self, keys: str) -> None:
        os.write(self.fd, keys.encode())

    def idle(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.pump(left)

    def wait_for(self, text: str, seconds: float = 20) -> float:
        """Returns the moment at which the output that showed this text arrived."""
        end = time.monotonic() + seconds
        while text not in self.screen.text():
            if time.monotonic() > end or self.is_closed:
                raise TimeoutError(f"the screen never showed {text!r}\n{self.screen.text()}")
            self.pump(0.05)
        return self.last_output

    def wait_ready(self) -> float:
        """Seconds from the start until the program itself draws what is typed."""
        end = time.monotonic() + 60

        def is_hopeless() -> bool:
            return time.monotonic() > end or self.is_closed

        while termios.tcgetattr(self.fd)[3] & termios.ECHO and not is_hopeless():
            self.pump(0.001)
        # Some programs drop what is typed while they start.
        while True:
            self.send("zq")
            try:
                shown = self.wait_for("zq", 0.1)
                break
            except TimeoutError:
                if is_hopeless():
                    raise
        self.idle(0.3)
        for _ in range(2 * self.screen.text().count("zq") + 4):
            self.send("\x7f")
            self.pump(0.01)
        return shown - self.started

    def submit(self, line: str) -> None:
        self.send(line)
        # To some programs, Enter straight after a burst of keys is part of a paste.
        self.idle(0.4)
        self.send("\r")

    def close(self) -> None:
        for pid in processes.family(self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.fd)
