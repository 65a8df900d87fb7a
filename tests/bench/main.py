"""Measures the workbench in a pseudo-terminal, against a scripted model on loopback.

  speed    Start, keys, streaming, steps and resume, alone or beside peers. The default.
  growth   Each large job at the usual size and at ten times that. It fails if a cost grows
           clearly faster than its job. It takes some minutes, and 2 GB in $TMPDIR.

It needs Linux, git and Python 3.11. The release binary is built, unless $HERMES names one.

Peers are looked for under $PEERS, which is ~/peers by default. Install them with

  npm install --prefix "$PEERS/npm" @openai/codex
  micromamba create -p "$PEERS/crush" -c conda-forge crush

They run in a network namespace with loopback and nothing else, which needs `unshare` and `ip`.
"""

import argparse
import os
import signal
import sys

import agents
import cases
import growth
import speed
import suites


def stay_on_loopback() -> None:
    """Restarts this script where no peer can call home, or be slowed by trying."""
    if os.environ.get("BENCH_ON_LOOPBACK"):
        return
    flags = "-rn" if os.geteuid() else "-n"
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && BENCH_ON_LOOPBACK=1 exec "$@"'
    os.execvp("unshare", ["unshare", flags, "sh", "-c", script, "sh", sys.executable, *sys.argv])


def main() -> int:
    parts = {"speed": list(suites.SUITES), "growth": list(cases.CASES)}
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", nargs="?", choices=parts, default="speed")
    listed = "; ".join(f"of {part}: {', '.join(names)}" for part, names in parts.items())
    parser.add_argument("--only", metavar="A,B", help=f"some {listed}")
    parser.add_argument("--peers", metavar="A,B", help=f"some of {', '.join(agents.PEERS)}")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    args = parser.parse_args()

    names = args.only.split(",") if args.only else parts[args.part]
    peers = args.peers.split(",") if args.peers else []
    for chosen, known in ((names, parts[args.part]), (peers, list(agents.PEERS))):
        if unknown := set(chosen) - set(known):
            parser.error(f"there is no {min(unknown)}; there are {', '.join(known)}")
    if peers and args.part == "growth":
        parser.error("growth measures the workbench alone")
    runners = [agents.workbench(), *(agents.PEERS[name]() for name in peers)]
    for agent in runners:
        if not os.access(agent.program, os.X_OK):
            parser.error(f"{agent.name} is not at {agent.program}; see --help")
    if peers:
        stay_on_loopback()

    # Unwinding is what ends the agents and removes the scratch folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if args.part == "growth":
            return 0 if growth.run(names, args.json) else 1
        return 0 if speed.run(runners, names, args.json) else 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
