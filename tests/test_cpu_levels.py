"""Each build of the kernels that this machine can run, in a process of its own."""

from pathlib import Path

import pytest
from helpers import python

import gdfast

INFO = gdfast.build_info()
SHOW = "import gdfast; print(gdfast.build_info()['cpu_level'])"
KERNEL_TESTS = [
    "test_reference.py",
    "test_newton.py",
    "test_rank.py",
    "test_inputs.py",
    "test_losses.py",
    "test_likelihood.py",
]


@pytest.mark.parametrize("level", [v for v in INFO["supported_levels"] if v != INFO["cpu_level"]])
def test_other_level(level):
    assert python("-c", SHOW, GDFAST_CPU_LEVEL=level).stdout.strip() == level
    files = [Path(__file__).with_name(name) for name in KERNEL_TESTS]
    run = python("-m", "pytest", "-qx", "-p", "no:cacheprovider", *files, GDFAST_CPU_LEVEL=level)
    assert " passed" in run.stdout


def test_the_default_is_the_highest():
    assert python("-c", SHOW, GDFAST_CPU_LEVEL="").stdout.strip() == INFO["supported_levels"][-1]


def test_unknown_level_is_refused():
    error = python("-c", SHOW, check=False, GDFAST_CPU_LEVEL="x86-64-v9").stderr
    assert "GDFAST_CPU_LEVEL is 'x86-64-v9'" in error
    assert "baseline" in error
