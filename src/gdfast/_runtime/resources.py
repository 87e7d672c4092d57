"""How many threads and how much memory this process may use."""

import math
import os
from functools import cache

_CGROUP_ROOT = "/sys/fs/cgroup"


def _read(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def _cgroup_folders(controller: str) -> list[str]:
    """This process's control groups and their parents, each of which may set a limit."""
    folders = []
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = [f"{_CGROUP_ROOT}/{controller}" if controllers else _CGROUP_ROOT]
            parts += filter(None, path.split("/"))
            folders += ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    return folders


def threads_within_quota(quota: str, visible: int) -> int:
    """The threads worth starting, given the text "<quota> <period>" of a control group."""
    fields = quota.split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        return visible
    return max(1, min(visible, math.ceil(int(fields[0]) / int(fields[1]))))


@cache
def _cpu_quotas() -> list[str]:
    return [
        _read(f"{folder}/cpu.max")
        or f"{_read(f'{folder}/cpu.cfs_quota_us')} {_read(f'{folder}/cpu.cfs_period_us')}"
        for folder in _cgroup_folders("cpu")
    ]


def default_threads() -> int:
    """The least of the CPU affinity, the container's quota and `OMP_NUM_THREADS`."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = count or 1
    for quota in _cpu_quotas():
        count = threads_within_quota(quota, count)
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(count, int(asked)) if asked.isdecimal() and int(asked) > 0 else count


@cache
def memory_limit() -> float:
    """The bytes of physical memory, or the container's limit if that is less."""
    import psutil  # type: ignore[import-untyped]

    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        text = _read(f"{folder}/memory.max") or _read(f"{folder}/memory.limit_in_bytes")
        if text.isdigit():
            limits.append(int(text))
    return min(limits)


def require_memory(doubles: float, what: str, cure: str) -> None:
    """Refuse, before any work, to allocate more float64 values than the machine holds."""
    if 8 * doubles > memory_limit():
        raise ValueError(
            f"{what} would need {8 * doubles / 1e9:,.1f} GB of memory, and this machine has "
            f"{memory_limit() / 1e9:,.1f} GB. {cure}"
        )
