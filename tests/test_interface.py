"""The public names, signatures and flags, pinned in interface.txt.

A released line of that file may gain optional arguments, and must otherwise never change or go.
After adding to the interface, write it again with `python tests/test_interface.py`.
"""

import inspect
import re
from pathlib import Path

import typer

import bayesbandit as bb
from bayesbandit.cli import app
from bayesbandit.live.posterior import PosteriorView

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "interface.txt"
# Members that are not listed here belong to the library.
WHOLE = (
    bb.ActionSpace,
    bb.Agent,
    bb.IndexPolicy,
    bb.diagnostics.Calibration,
    bb.diagnostics.Report,
    PosteriorView,
)
MEMBERS = {
    bb.Decision: ["propensity"],
    bb.Paths: ["attribute", "index"],
    bb.Policy: ["check", "choose", "init", "probabilities", "traced", "update", "uses_posterior"],
    bb.Turn: ["allowed", "best", "draw", "draws", "law", "random"],
}


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def members(cls):
    if cls not in WHOLE:
        return MEMBERS.get(cls, [])
    fields = getattr(cls, "__dataclass_fields__", ())  # The signature pins these.
    return [name for name in vars(cls) if not name.startswith("_") and name not in fields]


def describe(name, thing):
    if inspect.ismodule(thing):
        for member in sorted(thing.__all__):
            yield from describe(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} < {thing.__base__.__name__}"
    elif inspect.isclass(thing):
        yield name + ("" if thing in (bb.Turn, PosteriorView) else signature(thing))
        for member in sorted(members(thing)):
            yield from describe(f"{name}.{member}", getattr(thing, member))
    else:
        yield name + (signature(thing) if callable(thing) else "")


def commands(name, command):
    for child, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{name} {child}", inner)
    if not hasattr(command, "commands"):
        flags = [
            "/".join(p.opts + p.secondary_opts) + ("" if p.required else f"={p.default}")
            for p in command.params
        ]
        yield " ".join([name, *flags])


def interface():
    yield from describe("bb", bb)
    yield from describe("agent.posterior", PosteriorView)
    yield from commands("bayesbandit", typer.main.get_command(app))


def test_the_interface_is_the_pinned_one():
    assert [*interface()] == PINNED.read_text("utf-8").splitlines()


def test_every_public_name_is_in_the_api_reference():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert {*bb.__all__} <= {*listed}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface()), "utf-8")
