"""One agent, with a scratch home, a scratch project and a model of its own."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from agents import Agent
from model import Model
from samples import commit_all, write
from terminal import Terminal


class Failure(Exception):
    """The agent did not do the job, so there is nothing to measure."""


FAILURES = (Failure, OSError, subprocess.SubprocessError)


class Rig:
    def __init__(self, agent: Agent, root: Path, model: Model) -> None:
        self.agent, self.model, self.work = agent, model, root / "work"
        write(self.work / "AGENTS.md", "Be brief.\n")
        commit_all(self.work)
        # A killed agent leaves its temporary files, so they too go where all is removed.
        self.home, self.temp = root / "home", root / "temp"
        self.temp.mkdir()
        agent.configure(self.home, self.work, model.url)
        # What a first run sets up is not measured.
        self.one_shot()

    def env(self) -> dict[str, str]:
        places = {"HOME": str(self.home), "PWD": str(self.work), "TMPDIR": str(self.temp)}
        return {**places, "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "SHELL": "/bin/bash"}

    def command(self, arguments: list[str]) -> str:
        done = subprocess.run(
            [self.agent.program, *arguments],
            env=self.env(),
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        if done.returncode:
            raise Failure(f"it exited with {done.returncode}\n{done.stderr[-2000:]}")
        return done.stdout

    def one_shot(self, arguments: list[str] | None = None) -> float:
        """Returns the seconds from start to exit."""
        self.model.arrivals.clear()
        started = time.monotonic()
        self.command([*(arguments or self.agent.one_shot), "hello"])
        return time.monotonic() - started

    def terminal(self, arguments: list[str]) -> closing[Terminal]:
        return closing(Terminal([str(self.agent.program), *arguments], self.env(), self.work))


@contextmanager
def set_up(agent: Agent, parent: str | Path) -> Iterator[Rig]:
    with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as root, Model() as model:
        try:
            yield Rig(agent, Path(root), model)
        finally:
            model.shutdown()
