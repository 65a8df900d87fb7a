"""Runs each case at a tenth of its size and at its full size, and judges the difference."""

import json
import sys
from dataclasses import asdict, dataclass, field
from tempfile import TemporaryDirectory

import agents
from cases import CASES, Case
from rig import FAILURES, set_up
from table import markdown, number

FACTOR = 10


@dataclass(frozen=True)
class Bound:
    """At the full size, a cost may be `times` the usual one and `slack` more, for noise."""

    label: str
    times: float
    slack: float


# Twice the job's growth is clearly more, and a square would be ten times it. Other programs
# disturb the time more than the CPU.
BOUNDS = {
    "seconds": Bound("Time s", 3 * FACTOR, 1),
    "cpu_seconds": Bound("CPU s", 2 * FACTOR, 0.1),
    "peak_mib": Bound("Peak MiB", FACTOR, 0),
    "key_ms": Bound("Key ms", 2 * FACTOR, 20),
}
FLAT_BOUNDS = {
    "peak_mib": Bound("Peak MiB", 1.15, 0),
    "descriptors": Bound("Descriptors", 1, 4),
    "threads": Bound("Threads", 1, 4),
    "children": Bound("Children", 1, 0),
}


@dataclass
class Outcome:
    usual: dict[str, float] = field(default_factory=dict)
    full: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def measure(case: Case, scratch: str) -> Outcome:
    outcome = Outcome()
    for size, costs in ((case.full_size // FACTOR, outcome.usual), (case.full_size, outcome.full)):
        print(f"{case.job.__name__}: {size:,} {case.unit}", file=sys.stderr)
        try:
            with set_up(agents.workbench(case.window, case.settings), scratch) as rig:
                rig.model.counts_tokens = True
                costs.update(asdict(case.job(rig, size)))
        except FAILURES as error:
            print(f"  failed: {error}", file=sys.stderr)
            outcome.faults.append(f"at {size:,}: {str(error).splitlines()[0]}")
            return outcome
    for key, bound in (BOUNDS | FLAT_BOUNDS if case.is_flat else BOUNDS).items():
        if outcome.full[key] > outcome.usual[key] * bound.times + bound.slack:
            outcome.faults.append(f"grows: {bound.label}")
    return outcome


def row(name: str, outcome: Outcome) -> list[str]:
    def cell(key: str) -> str:
        usual, full = outcome.usual.get(key), outcome.full.get(key)
        both = " → ".join("-" if it is None else number(it) for it in (usual, full))
        return f"{both} ({full / usual:.1f}×)" if usual and full and key in BOUNDS else both

    size = f"{CASES[name].full_size:,} {CASES[name].unit}"
    return [name, size, *map(cell, BOUNDS | FLAT_BOUNDS), "; ".join(outcome.faults) or "ok"]


def report(outcomes: dict[str, Outcome], as_json: bool) -> str:
    if as_json:
        return json.dumps({name: asdict(outcome) for name, outcome in outcomes.items()})
    labels = [bound.label for bound in (BOUNDS | FLAT_BOUNDS).values()]
    rows = [row(name, outcome) for name, outcome in outcomes.items()]
    return markdown(["Case", "Full size", *labels, "Verdict"], rows)


def run(names: list[str], as_json: bool) -> bool:
    """Says whether every case is within its bounds."""
    with TemporaryDirectory(prefix="hermes-bench-") as scratch:
        outcomes = {name: measure(CASES[name], scratch) for name in names}
        # Before the scratch folder is removed, which can take minutes.
        print(report(outcomes, as_json), flush=True)
    return not any(outcome.faults for outcome in outcomes.values())
