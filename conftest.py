"""Fixtures for the problems with known answers, which lie in a `shared` folder beside this one."""

import importlib.util
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parent.parent / "shared"


def shared_module(path):
    file = SHARED / path
    if not file.exists():
        pytest.skip(f"needs ../shared/{path}, which is not part of this repository")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    sys.modules[file.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def real_data():
    return shared_module("cases/real_data.py")


@pytest.fixture(scope="session")
def faults():
    return shared_module("cases/faults.py").CASES


@pytest.fixture(scope="session")
def nist():
    return shared_module("nist/nist.py")


@pytest.fixture(scope="session")
def workloads():
    return shared_module("cases/workloads.py")
