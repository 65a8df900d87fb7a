"""Runs the agent's script, with its tools as functions.

Each call is a line of JSON on standard output, and its result one on standard input.
"""

import sys

# A module of the project's must not stand in for one of these.
folder = sys.path.pop(0) if sys.path[0] == "" else None

import json
import linecache
import os
import threading
import traceback
import types
from typing import Any, Callable, Dict, List

# The script and its children get neither pipe, and all that they print goes to standard error.
results = os.fdopen(os.dup(0), encoding="utf-8")
calls = os.fdopen(os.dup(1), "w", encoding="utf-8")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
one_at_a_time = threading.Lock()


class Masked(Exception):
    """Written back to a file, a mask would destroy the secret that it stands for."""

    result: Dict[str, Any]


def function(name: str, parameters: List[str]) -> Callable[..., Dict[str, Any]]:
    def call(*values: Any, **named: Any) -> Dict[str, Any]:
        if len(values) > len(parameters):
            raise TypeError(f"{name} takes {', '.join(parameters)}")
        arguments = dict(zip(parameters, values), **named)
        with one_at_a_time:
            print(json.dumps([name, arguments], default=os.fspath), file=calls, flush=True)
            result: Dict[str, Any] = json.loads(results.readline())
        if "limit" in result:
            raise SystemExit(result["limit"])
        mask = result.pop("mask")
        if mask:
            error = Masked(f"{name} gave {mask} in the place of a secret. The error's .result has that, to read only.")
            error.result = result
            raise error
        return result

    return call


def main() -> None:
    order = json.loads(results.readline())
    functions = {name: function(name, parameters) for name, parameters in order["tools"].items()}
    for name in ("hermes_tools", "__main__"):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(functions, Masked=Masked)
    if folder is not None:
        sys.path.insert(0, folder)
    linecache.cache["script"] = (0, None, order["code"].splitlines(True), "script")
    try:
        exec(compile(order["code"], "script", "exec"), vars(sys.modules["__main__"]))
    except Exception as error:
        below_main = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, below_main)
        sys.exit(1)


main()
