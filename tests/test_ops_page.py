"""Keeps docs/ops.md true."""

import re
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.types import limits
from xhlo.dialects.types.elements import BY_NAME, Kind
from xhlo.frontend import parse
from xhlo.frontend.opcodes import UNSUPPORTED
from xhlo.frontend.text.importer import RULES

PAGE = (Path(__file__).parents[1] / "docs/ops.md").read_text("utf-8")
OPS = {op.name.removeprefix("hlo.").replace("_", "-"): op for op in hlo.HLO.operations}


def table(heading):
    """The cells of the rows under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [row.split(" | ") for row in re.findall(r"(?m)^\| (.*) \|$", section)[2:]]


def names(*cells):
    return [name for cell in cells for name in re.findall(r"`([^`]+)`", cell)]


def test_element_types():
    listed = {
        name: Kind[kind.upper()] for kind, cell in table("Element types") for name in names(cell)
    }
    assert listed == {name: element.kind for name, element in BY_NAME.items()}


def test_every_op_is_listed_once():
    rows = table("Element-wise ops") + table("Other ops")
    assert sorted(names(*(row[1] for row in rows))) == sorted(OPS)


def test_the_kinds_that_each_op_accepts():
    for kinds, cell in table("Element-wise ops"):
        for name in names(cell):
            assert kinds == ", ".join(kind.name.lower() for kind in OPS[name].ACCEPTS), name


def test_every_other_opcode_is_listed():
    listed = names(*(row[0] for row in table("HLO text")))
    assert set(listed) == {*RULES, "parameter"} - set(OPS)


def test_what_is_refused():
    listed = names(*(row[-1] for row in table("Refused by name")))
    assert set(listed) == UNSUPPORTED
    for opcode in listed:
        with pytest.raises(xhlo.UnsupportedError, match=f"{opcode} is not supported"):
            parse(f"y = f32[] {opcode}()")


def test_limits():
    def number(text):
        base, _, exponent = text.partition("^")
        return int(base) ** int(exponent or 1)

    listed = {name.strip("`"): number(value) for name, value, _ in table("Limits")}
    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
@pytest.mark.parametrize(("choice", "example", "result"), table("Choices"))
def test_choices(choice, example, result, platform):
    value = xhlo.compile(f"y = {example.strip('`')}", platform=platform, cache=False)()
    assert f"`{np.asarray(value).tolist()}`" == result, choice
