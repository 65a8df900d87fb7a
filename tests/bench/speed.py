"""Runs the suites for each agent, and sets the figures beside their targets."""

import json
import sys

from agents import Agent
from rig import FAILURES, set_up
from suites import SUITES
from table import markdown, number

# /tmp is often in memory, where a durable write would cost nothing.
SCRATCH = "/var/tmp"

# At most this many times a peer's figure, or with no peer, at most this figure.
TARGETS: dict[str, tuple[float, str | None]] = {
    "ready ms": (0.3, "codex"),
    "idle MiB": (0.25, "crush"),
    # Less than the one clock tick in 5 s that `top` could show.
    "idle CPU %": (0.1, None),
    "key to screen ms": (0.5, "codex"),
    "23 KB stream CPU s": (0.1, "codex"),
    "23 KB stream KiB drawn": (1, "crush"),
    "one-shot ms": (0.3, "crush"),
    "first request KB": (14, None),
    "tool step ms": (0.3, "codex"),
    "resume ms": (0.05, "codex"),
    "resumed MiB": (40, None),
    "resumed key ms": (0.5, "codex"),
    "40k files step ms": (1, "codex"),
}


def against_target(figure: str, values: dict[str, float]) -> list[str]:
    """The cells for the target and for what was reached."""
    if figure not in TARGETS:
        return ["", ""]
    most, peer = TARGETS[figure]
    target = f"{most} × {peer}" if peer else str(most)
    unit = values.get(peer) if peer else 1
    if not unit or "workbench" not in values:
        return [target, "-"]
    reached = values["workbench"] / unit
    shown = f"{reached:.3f} ×" if peer else number(reached)
    return [target, shown if reached <= most else f"{shown}, missed"]


def run(agents: list[Agent], suites: list[str], as_json: bool) -> bool:
    """Says whether everything could be measured. A missed target is no failure."""
    figures: dict[str, dict[str, float]] = {}
    is_complete = True
    for suite in suites:
        for agent in agents:
            print(f"{suite}: {agent.name}", file=sys.stderr)
            try:
                with set_up(agent, SCRATCH) as rig:
                    for figure, value in SUITES[suite](rig).items():
                        figures.setdefault(figure, {})[agent.name] = round(value, 3)
            except FAILURES as error:
                print(f"  failed: {error}", file=sys.stderr)
                is_complete = False

    names, has_peers = [agent.name for agent in agents], len(agents) > 1
    rows = [
        [figure, *(number(values[name]) if name in values else "-" for name in names)]
        + (against_target(figure, values) if has_peers else [])
        for figure, values in figures.items()
    ]
    head = ["Figure", *names] + (["Target, at most", "Reached"] if has_peers else [])
    print(json.dumps(figures) if as_json else markdown(head, rows))
    return is_complete
