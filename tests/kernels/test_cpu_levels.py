"""Each build of the kernels that this machine can run, in a process of its own."""

import json
import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import python
from numpy.testing import assert_allclose

import gdfast

INFO = gdfast.build_info()
SHOW = "import gdfast; print(gdfast.build_info()['cpu_level'])"
TESTS = Path(__file__).parent.parent
KERNEL_TESTS = [
    "solvers/test_reference.py",
    "linear/test_newton.py",
    "design/test_rank.py",
    "inputs/test_inputs.py",
    "losses/test_losses.py",
    "linear/test_likelihood.py",
]
OTHER_LEVELS = [level for level in INFO["supported_levels"] if level != INFO["cpu_level"]]
HAS_LEVELS = find_spec("gdfast._kernels.x86_64_v3") is not None
FITS = """
import json, gdfast
from glm import LOSSES, flat, simulate

fits = []
for loss in ["squared", *LOSSES]:
    X, y = simulate(loss, d=11)
    for rows in (X, X.astype("f4", order="F")):
        fits += flat(gdfast.fit(rows, y, loss=loss)).tolist()
        for method in (gdfast.GD(0.01), gdfast.SGD(0.001), gdfast.Adam(batch_size=16)):
            fits += flat(gdfast.fit(rows, y, loss=loss, method=method, tol=0, max_iter=3)).tolist()
print(json.dumps([gdfast.build_info()["cpu_level"], fits]))
"""


def run_fits(*emulator, **environment):
    """Neither gdfast nor NumPy's BLAS may be held to the kernels of the real CPU."""
    forcing = {"GDFAST_CPU_LEVEL", "OPENBLAS_CORETYPE"}
    output = subprocess.check_output(
        [*emulator, sys.executable, "-c", FITS],
        cwd=TESTS / "support",
        env={name: value for name, value in os.environ.items() if name not in forcing}
        | environment,
        timeout=600,
    )
    return json.loads(output)


@pytest.mark.parametrize("level", INFO["supported_levels"][:-1])
def test_a_lower_level_gives_the_same_fits(level):
    chosen, fits = run_fits(GDFAST_CPU_LEVEL=level)
    assert chosen == level
    assert_allclose(fits, run_fits()[1], rtol=1e-7, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("level", OTHER_LEVELS)
def test_other_level(level):
    assert python("-c", SHOW, GDFAST_CPU_LEVEL=level).stdout.strip() == level
    files = [TESTS / name for name in KERNEL_TESTS]
    options = ["-qx", "-m", "", "-p", "no:cacheprovider"]
    run = python("-m", "pytest", *options, *files, GDFAST_CPU_LEVEL=level)
    assert " passed" in run.stdout


def test_the_default_is_the_highest():
    assert python("-c", SHOW, GDFAST_CPU_LEVEL="").stdout.strip() == INFO["supported_levels"][-1]


def test_unknown_level_is_refused():
    error = python("-c", SHOW, check=False, GDFAST_CPU_LEVEL="x86-64-v9").stderr
    assert "GDFAST_CPU_LEVEL is 'x86-64-v9'" in error
    assert "baseline" in error


@pytest.mark.skipif(not HAS_LEVELS or sys.platform != "linux", reason="needs Linux on x86-64")
def test_the_probe_agrees_with_linux():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    v3 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
    v4 = v3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
    assert len(INFO["supported_levels"]) == 1 + (v3 <= flags) + (v4 <= flags)


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="QEMU cannot run ASan")
@pytest.mark.parametrize(
    ("cpu", "level"),
    [
        ("Nehalem", "baseline"),  # no AVX
        ("SandyBridge", "baseline"),  # no AVX2
        ("Haswell,-xsave", "baseline"),  # the system does not save the AVX registers
        ("Haswell", "x86-64-v3"),  # no AVX-512
    ],
)
def test_older_cpu(cpu, level):
    chosen, fits = run_fits("qemu-x86_64", "-cpu", cpu)
    assert chosen == (level if HAS_LEVELS else "baseline")
    assert_allclose(fits, run_fits()[1], rtol=1e-7, atol=1e-8)
