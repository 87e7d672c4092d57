"""Write api.md from the docstrings of the installed gdfast. Run `python docs/make_api.py`."""

import enum
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections import Counter
from pathlib import Path

import gdfast

PAGE = Path(__file__).with_name("api.md")
HEADER = """# API reference

`python docs/make_api.py` builds this page from the docstrings, which `help()` also shows."""
WIDTH = 100


def public_modules():
    """The package, and each submodule that has names of its own, which it lists in `__all__`."""
    names = sorted(module.name for module in pkgutil.iter_modules(gdfast.__path__))
    modules = [importlib.import_module(f"gdfast.{name}") for name in names if name[0] != "_"]
    return [gdfast, *(module for module in modules if hasattr(module, "__all__"))]


def parameters(function):
    """Without annotations, which each version of Python and NumPy prints in its own way."""
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(kept))


def fenced(call):
    return f"```text\n{textwrap.fill(call, WIDTH, subsequent_indent='    ')}\n```"


def entries(text):
    """A numpydoc section, whose entries are a name and an indented description, as a list."""
    items = []
    for entry in re.split(r"\n(?=\S)", text):
        head, _, description = entry.partition("\n")
        names, _, kind = head.partition(" : ")
        item = "- " + ", ".join(f"`{name}`" for name in names.split(", "))
        item += f" ({kind})" if kind else ""
        items.append(item + (": " + description.strip().replace("\n    ", "\n  ")).rstrip(": "))
    return "\n".join(items)


def markdown(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(r"^>>>.*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    blocks = [opening.strip()]
    for title, body in zip(rest[::2], map(str.strip, rest[1::2]), strict=True):
        blocks += [f"**{title}**", body if title in ("Examples", "Notes") else entries(body)]
    return blocks


def members(kind):
    """The public methods and properties that gdfast gives a class, inherited ones included."""
    found = {}
    for base in reversed(kind.__mro__):
        for name, member in vars(base).items():
            member = member.fget if isinstance(member, property) else member
            member = getattr(member, "__func__", member)
            is_ours = inspect.isfunction(member) and member.__module__.startswith("gdfast")
            if is_ours and not name.startswith("_"):
                found[name] = member
    return found


def describe(name, thing):
    blocks = [f"### `{name}`"]
    if isinstance(thing, enum.EnumType):
        blocks.append(", ".join(f"`{member.name}`" for member in thing))
    elif not (inspect.isclass(thing) and issubclass(thing, BaseException)):
        blocks.append(fenced(name + parameters(thing)))
    blocks += markdown(thing)
    return blocks + (describe_members(name, thing) if inspect.isclass(thing) else [])


def describe_members(owner, kind):
    """A section for each member with a docstring, after a list of the others."""
    bare, sections = [], []
    for name, member in members(kind).items():
        is_property = isinstance(inspect.getattr_static(kind, name), property)
        call = name if is_property else name + parameters(member)
        if member.__doc__:
            sections += [f"#### `{owner}.{name}`", "" if is_property else fenced(call)]
            sections += markdown(member)
        else:
            bare.append(f"`{call}`")
    return [f"It also has {', '.join(bare)}." if bare else "", *sections]


def anchor(heading, taken):
    """GitHub's, which ignores case and so numbers the second of `fit` and `Fit`."""
    slug = heading.replace(".", "").lower()
    taken[slug] += 1
    return slug if taken[slug] == 1 else f"{slug}-{taken[slug] - 1}"


def render():
    index, blocks, taken = ["| Module | Names |", "| --- | --- |"], [], Counter()
    for module in public_modules():
        prefix = "" if module is gdfast else module.__name__.removeprefix("gdfast.") + "."
        names = [name for name in module.__all__ if callable(getattr(module, name))]
        names.sort(key=lambda name: name[0].isupper())  # functions first
        links = [f"[`{name}`](#{anchor(prefix + name, taken)})" for name in names]
        index.append(f"| `{module.__name__}` | {', '.join(links)} |")
        blocks += [f"## Module `{module.__name__}`", *markdown(module)]
        for name in names:
            blocks += describe(prefix + name, getattr(module, name))
    return "\n\n".join(filter(None, [HEADER, "\n".join(index), *blocks])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
