"""Checks the direction of imports against the layers in pyproject.toml.

import-linter reads only .py files. So it runs on a copy of the package, in which a compiled module
is a .py file with the imports, cimports and includes of its Cython files and its stub.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
IMPORT = re.compile(r"^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))", re.MULTILINE)
INCLUDE = re.compile(r'^ *include "\.\./(\w+)/', re.MULTILINE)


def as_python(source):
    lines = [re.sub(r"\bcimport\b", "import", line) for line in IMPORT.findall(source)]
    lines += [f"import gdfast.{folder}" for folder in INCLUDE.findall(source)]
    return "".join(f"{line}\n" for line in lines)


with TemporaryDirectory() as folder:
    package = shutil.copytree(ROOT / "src" / "gdfast", Path(folder) / "gdfast")
    for suffix in ("pyx", "pxd", "pxi", "pyi"):
        for path in package.rglob(f"*.{suffix}"):
            with path.with_suffix(".py").open("a", encoding="utf-8") as module:
                module.write(as_python(path.read_text(encoding="utf-8")))
    # import-linter looks for the package in the working directory first.
    command = ["lint-imports", "--no-cache", "--no-logo", ROOT / "pyproject.toml"]
    sys.exit(subprocess.run(command, cwd=folder).returncode)
