"""What was built, and what runs on this machine."""

from gdfast._kernels import dispatch
from gdfast._runtime.resources import default_threads

__version__ = "0.1.0"


def build_info() -> dict[str, object]:
    """The version, the CPU level in use, the levels this machine can run, and the default threads.

    Set `GDFAST_CPU_LEVEL` before the import to force one of the `supported_levels`.

    >>> build_info()["cpu_level"] in build_info()["supported_levels"]
    True
    """
    return {
        "version": __version__,
        "cpu_level": dispatch.level,
        "supported_levels": dispatch.supported_levels,
        "vector_bits": 64 * dispatch.lanes,
        "n_threads": default_threads(),
    }
