"""Follows the walk-through of docs/extending.md, and sees what it says will be seen."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
from differential.xla import execute

import xhlo
from xhlo.dialects.plugins import multiverse

ROOT = Path(__file__).parents[2]


def test_each_step_prints_what_the_page_shows(command, monkeypatch):
    def install(source):
        exec(source, names := {"__name__": __name__})
        for name, kind in names["UNIVERSE"].all_passes.items():
            monkeypatch.setitem(multiverse().all_passes, name, kind)
        return source

    page = (ROOT / "docs/extending.md").read_text()
    section = page.partition("## A rewrite, from start to finish")[2].partition("\n## ")[0]
    shutil.copy(ROOT / "examples/heads.hlo", ".")
    source, statuses = "", []
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", section):
        if language == "python":
            source = install(source.replace("    builder = ", f"{block}    builder = ") or block)
        elif language == "toml":
            points = tomllib.loads(block)["project"]["entry-points"]["xdsl.universe"]
            assert list(points.values()) == ["sink_transposes:UNIVERSE"]
        for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", block):
            if line.startswith("cat "):
                printed = Path(line.removeprefix("cat ")).read_text()
            else:
                status, *streams = command(line)
                statuses.append(status)
                printed = "".join(streams)
            for piece in shown.replace("...", "\n").splitlines():
                assert piece.strip() in printed, line
    assert statuses == [0, 1, 0, 0, 0, 0, 0]
    assert (ROOT / "examples/sink_transposes.py").read_text().endswith(source)

    arguments = list(np.random.default_rng(0).random((3, 8, 64, 64), np.float32))
    expected = xhlo.compile(Path("heads.hlo"), "interpreter")(*arguments)
    (result,) = execute(Path("heads.mlir").read_text(), arguments)
    np.testing.assert_allclose(result, expected, rtol=1e-5)
