"""The flags that show what the compiler did."""

import io
import re
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import xhlo
from xhlo.driver import status
from xhlo.tools.progress import progress

HOSTILE = "<script>alert(1)</script>"
TRACED = f"""
sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT r = f32[] add(a, b)
}}
ENTRY main {{
  x = f32[512,512] parameter(0)
  zero = f32[] constant(0)
  total = f32[512] reduce(x, zero), dimensions={{0}}, to_apply=sum,
    metadata={{source_file="{HOSTILE}.py" source_line=12}}
  spread = f32[512,512] broadcast(total), dimensions={{1}}
  ROOT y = f32[512,512] divide(x, spread), metadata={{source_file="model.py" source_line=13}}
}}
"""


def test_explains_an_edge_with_the_users_lines(command):
    Path("traced.hlo").write_text(TRACED)
    lines = command("hlo-opt traced.hlo --explain-fusion").out.splitlines()
    assert lines[-4:-2] == ["loop kernel, at model.py:13: y f32[512,512]", "  holds divide"]
    assert lines[-2] == "  runs as loop_1"
    assert lines[-1].startswith(f"  not fused with total ({HOSTILE}.py:12): ")
    assert lines[-1].endswith("it is known only after the last row")


def test_explains_kernels_whose_constants_became_operands(command):
    steps = (
        f"x{k + 1} = dynamic-update-slice(x{k}, negate(x{k}_row), s32[] constant({k + 1}))"
        for k in range(12)
    )
    rows = (f"x{k}_row = slice(x{k}), slice={{[{k}:{k + 1}]}}" for k in range(12))
    body = "\n".join(map("\n".join, zip(rows, steps, strict=True)))
    Path("steps.hlo").write_text(f"ENTRY main {{\n x0 = f32[16] parameter(0)\n{body}\n}}")
    assert "hlo.dynamic_slice" in command("hlo-opt steps.hlo --stage=fused").out
    assert "not fused with x11 " in command("hlo-opt steps.hlo --explain-fusion").out
    assert "x11" in command("hlo-opt steps.hlo --stage=html").out


def test_the_page_keeps_the_input_as_text_and_loads_nothing(command):
    Path("traced.hlo").write_text(TRACED)
    tags, text = [], []
    reader = HTMLParser()
    reader.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    reader.handle_data = text.append
    reader.feed(command("hlo-opt traced.hlo --stage=html").out)
    assert [tag for tag, _ in tags].count("svg") == 2
    assert not [tag for tag, given in tags if tag == "script" or given.keys() & {"src", "href"}]
    assert HOSTILE in "".join(text)
    assert {"hlo", "simplified", "fused", "loops", "buffers"} <= set(text)


def test_the_profile_has_a_row_for_each_kernel(command):
    Path("traced.hlo").write_text(TRACED)
    outcome = command("hlo-run traced.hlo --profile --iterations=3 --reference_platform=")
    rows = re.findall(r"(?m)^([a-z]+)_\d+ +(\d+) .*% .*:(\d+)$", outcome.out)
    assert sorted(rows) == [("combine", "1", "12"), ("loop", "1", "13"), ("row", "1", "12")]


def test_progress_shows_only_on_a_terminal(monkeypatch):
    for is_terminal in (False, True):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        with progress("compiling"):
            while is_terminal and not stream.getvalue():
                time.sleep(0.05)
        assert ("compiling... 1 s" in stream.getvalue()) == is_terminal


def test_progress_tells_what_the_compiler_does_and_the_library_shows_none(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: True
    report = status.report

    def linger(activity):
        report(activity)
        while activity.startswith("kernel") and "kernel 1 of" not in stream.getvalue():
            time.sleep(0.05)

    xhlo.compile(TRACED, cache=False)
    assert not stream.getvalue()
    monkeypatch.setattr(status, "report", linger)
    with progress("compiling"):
        xhlo.compile(TRACED, cache=False)
    assert re.search(r"compiling\.\.\. \d+ s, kernel 1 of 2\r\x1b\[K$", stream.getvalue())
