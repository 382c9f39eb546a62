"""The samples in the manual's pages on the commands and on the Python API."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def samples(page, language):
    found = re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())
    assert found
    return "".join(found)


@pytest.mark.parametrize("page", ["python.md", "checking.md", "export.md"])
def test_the_python_samples_run(page):
    exec(samples(page, "python"), {})


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_commands_run(command):
    Path("model.hlo").write_text(samples("commands.md", "hlo"))
    Path("main.c").write_text(samples("commands.md", "c"))
    for line in samples("commands.md", "sh").splitlines():
        is_ours = line.startswith("hlo-")
        assert (command(line).status if is_ours else subprocess.call(line.split())) == 0, line


@pytest.mark.parametrize("name", ["hlo-opt", "hlo-run", "hlo-reduce", "hlo-compile"])
def test_every_flag_is_in_the_manual(command, name):
    flags = set(re.findall(r"(?m)^  (-[\w-]+)", command(f"{name} --help").out)) - {"-h"}
    assert flags <= set(re.findall(r"`(-[\w-]+)", (DOCS / "commands.md").read_text()))
