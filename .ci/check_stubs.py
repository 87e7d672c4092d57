"""Checks the hand-kept .pyi stubs against the built extensions.

A stub may leave out what only Cython uses, because mypy reports any use from Python of a name that
the stub lacks. What a stub does declare must be true.
"""

import ast
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src"
# stubtest has no options to allow these two omissions: `@final`, and a class's constructor.
OMISSION = re.compile(
    r"isn't marked with @final|__init__ is inconsistent, stub does not have \*args"
)
CONSTRUCTOR = re.compile(
    r"^cdef class (\w+)(?:(?!^cdef class ).)*?def __init__\((.*?)\):", re.MULTILINE | re.DOTALL
)


def module_name(stub):
    return ".".join(stub.relative_to(SOURCE).with_suffix("").parts)


def stubtest_errors(stubs):
    options = ["--concise", "--ignore-missing-stub", "--ignore-disjoint-bases"]
    options += ["--mypy-config-file", ROOT / "pyproject.toml"]
    run = subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", *options, *map(module_name, stubs)],
        env={**os.environ, "MYPYPATH": str(SOURCE)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if run.returncode and not run.stdout:
        return [f"stubtest ended with status {run.returncode}"]
    return [line for line in run.stdout.splitlines() if not OMISSION.search(line)]


def parameters(signature):
    """The names in a signature of Python or Cython, with `=` after each that has a default."""
    count = 1
    while count:  # Brackets nest, and may hold commas.
        signature, count = re.subn(r"\[[^\[\]]*\]|\([^()]*\)", " ", signature)
    names = []
    for parameter in filter(str.strip, signature.split(",")):
        declaration, has_default, _ = parameter.partition("=")
        declaration = re.sub(r":.*|\b(not|or) None", "", declaration)
        names.append(declaration.split()[-1] + has_default)
    return ", ".join(names)


def class_errors(stub):
    """What stubtest misses: it finds no signature in a compiled `__init__`, and it takes any
    attribute that a class lacks for one that its instances get."""
    module = import_module(module_name(stub))
    constructors = dict(CONSTRUCTOR.findall(stub.with_suffix(".pyx").read_text(encoding="utf-8")))
    for node in ast.parse(stub.read_text(encoding="utf-8")).body:
        if not isinstance(node, ast.ClassDef) or not hasattr(module, node.name):
            continue
        name, built = f"{module.__name__}.{node.name}", getattr(module, node.name)
        for member in node.body:
            match member:
                case ast.FunctionDef(name="__init__") if node.name in constructors:
                    declared = parameters(ast.unparse(member.args))
                    actual = parameters(constructors[node.name])
                    if declared != actual:
                        yield f"{name} takes ({actual}), and its stub takes ({declared})"
                case ast.AnnAssign(target=ast.Name(attribute)) if not built.__dictoffset__:
                    if not hasattr(built, attribute):
                        yield f"{name}.{attribute} is not present at runtime"


stubs = sorted(SOURCE.rglob("*.pyi"))
errors = stubtest_errors(stubs) + [error for stub in stubs for error in class_errors(stub)]
print("\n".join(errors) or f"{len(stubs)} stubs agree with their extensions")
sys.exit(bool(errors))
