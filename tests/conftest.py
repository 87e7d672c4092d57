"""Settings for every test: seeded examples, and no time lost between parallel workers."""

import gc
import os

from hypothesis import HealthCheck, settings

# Idle BLAS threads spin, and would take the cores from the other workers, which inherit this.
# gdfast's own threads do not depend on it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The imported libraries and the tests stay alive, so the garbage collector can skip them."""
    import gdfast

    for name in gdfast.__all__:  # A test of peak memory would otherwise count these imports.
        getattr(gdfast, name)
    gc.freeze()
