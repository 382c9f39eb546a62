import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
from planted import MIXED, PASSES

from xhlo.dialects.plugins import multiverse

MODEL = """HloModule model
sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT r = add(a, b)
}
ENTRY main {
  x = f32[4,64] parameter(0)
  total = f32[] reduce(x, f32[] constant(0)), dimensions={0,1}, to_apply=sum
  ROOT y = multiply(x, f32[4,64] broadcast(total))
}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, which saves a second, in a folder that has model.hlo."""
    monkeypatch.chdir(tmp_path)
    Path("model.hlo").write_text(MODEL)

    def run(line):
        name, *_ = words = line.split()
        monkeypatch.setattr(sys, "argv", words)
        try:
            status = import_module(f"xhlo.tools.{name.replace('-', '_')}").main()
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def planted(command, monkeypatch):
    """`command`, with the passes of planted.py registered, and its module in mixed.hlo."""
    Path("mixed.hlo").write_text(MIXED)
    for name, kind in PASSES.items():
        monkeypatch.setitem(multiverse().all_passes, name, lambda kind=kind: kind)
    return command
