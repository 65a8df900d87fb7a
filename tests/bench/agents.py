"""How to start the workbench and each peer, and point it at a scripted model."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from model import WINDOW
from samples import write
from wire import Call


@dataclass(frozen=True)
class Agent:
    name: str
    program: Path
    # Given its home, the project and the model's address.
    configure: Callable[[Path, Path, str], None]
    interactive: list[str]
    one_shot: list[str]
    resume: list[str] | None
    shell: Callable[[str], Call]
    # A one-shot turn under the default policy and sandbox.
    guarded: list[str] | None = None


def workbench(window: int = WINDOW, settings: dict[str, object] | None = None) -> Agent:
    def configure(home: Path, _work: Path, url: str) -> None:
        model = {"default": "mock", "provider": "custom", "base_url": url, "api_key": "test"}
        config = {"model": {**model, "context_length": window}, **(settings or {})}
        # JSON is YAML too.
        write(home / ".hermes/config.yaml", json.dumps(config))

    return Agent(
        "workbench",
        Path(os.environ["HERMES"]).absolute(),
        configure,
        interactive=["--yolo"],
        one_shot=["--yolo", "chat", "-Q", "-q"],
        resume=["-c"],
        shell=lambda command: ("terminal", {"command": command}),
        guarded=["chat", "-Q", "-q"],
    )


def installed(pattern: str) -> Path:
    folder = Path(os.environ.get("PEERS", Path.home() / "peers")).absolute()
    return next(folder.glob(pattern), folder / pattern)


CODEX_CONFIG = """model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "danger-full-access"
[analytics]
enabled = false
[model_providers.mock]
name = "mock"
base_url = "{url}"
wire_api = "responses"
[projects."{work}"]
trust_level = "trusted"
"""


def codex() -> Agent:
    def configure(home: Path, work: Path, url: str) -> None:
        write(home / ".codex/config.toml", CODEX_CONFIG.format(url=url, work=work))

    return Agent(
        "codex",
        # The binary itself, so that its launcher's Node.js is not counted against it.
        installed("npm/node_modules/@openai/codex-linux-*/vendor/*/bin/codex"),
        configure,
        interactive=[],
        one_shot=["exec"],
        resume=["resume", "--last", "--include-non-interactive"],
        shell=lambda command: ("exec_command", {"cmd": command, "login": False}),
    )


def crush() -> Agent:
    def configure(home: Path, _work: Path, url: str) -> None:
        model = {"id": "mock", "name": "mock", "context_window": WINDOW, "default_max_tokens": 8000}
        provider = {"type": "openai-compat", "base_url": url, "api_key": "test", "models": [model]}
        options = {"disable_provider_auto_update": True, "disable_metrics": True}
        config = {"providers": {"mock": provider}, "options": options}
        write(home / ".config/crush/crush.json", json.dumps(config))

    return Agent(
        "crush",
        installed("crush/bin/crush"),
        configure,
        interactive=["-y"],
        one_shot=["run", "-q"],
        resume=None,
        shell=lambda command: ("bash", {"command": command, "description": "run"}),
    )


PEERS = {"codex": codex, "crush": crush}
