"""What Linux tells of a running process."""

import os
import time
from contextlib import suppress
from pathlib import Path


def stat(pid: int) -> list[str]:
    """The fields after the name, which may itself hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    parents = {}
    for other in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, IndexError):
            parents[other] = int(stat(other)[1])
    members = [pid]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members


def cpu_seconds(pid: int) -> float:
    """To the nanosecond, and with the threads that have ended, which /proc cannot do at once."""
    # The id that clock_getcpuclockid(3) would give; Python has no binding for it.
    return time.clock_gettime(~pid << 3 | 2)


def family_cpu_seconds(pid: int) -> float:
    total = 0.0
    for member in family(pid):
        with suppress(OSError):
            reaped = sum(map(int, stat(member)[13:15])) / os.sysconf("SC_CLK_TCK")
            total += cpu_seconds(member) + reaped
    return total


def mib(path: str, key: str) -> float:
    lines = Path(path).read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def family_mib(pid: int) -> float:
    """The proportional set size, in which shared pages count once."""
    total = 0.0
    for member in family(pid):
        with suppress(OSError):
            total += mib(f"/proc/{member}/smaps_rollup", "Pss:")
    return total


def peak_mib(pid: int) -> float:
    return mib(f"/proc/{pid}/status", "VmHWM:")


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def threads(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/task"))
