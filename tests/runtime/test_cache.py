import errno
import os
import pwd
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.driver import compiler
from xhlo.runtime import cache

TABLE = np.arange(100)
LOOKUP = f"""ENTRY main {{
  p = (s32[100]) parameter(0)
  table = s32[100] constant({{{", ".join(map(str, TABLE))}}})
  x = get-tuple-element(p), index=0
  ROOT r = s32[100] custom-call(add(x, table)), custom_call_target="cached"
}}"""
NEGATE = "ENTRY main { x = s32[] parameter(0)  ROOT r = negate(x) }"
ABS = NEGATE.replace("negate", "abs")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XHLO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """A list that grows with each real compilation."""
    emit, seen = compiler.emit, []
    monkeypatch.setattr(compiler, "emit", lambda *args: seen.append(args) or emit(*args))
    return seen


def modules_in(folder):
    """The entries of whole modules, without those of kernels and of the runtime."""
    return {entry for entry in folder.glob("*.xhlo") if b"Executable" in entry.read_bytes()}


def test_a_hit_is_the_same_function_with_todays_custom_calls(builds, folder):
    for factor in (2, 3):
        xhlo.register_custom_call("cached", lambda x, factor=factor: x * factor)
        result = xhlo.compile(LOOKUP)((np.ones(100, np.int32),))
        np.testing.assert_array_equal(result, (TABLE + 1) * factor)
    assert len(builds) == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(entry.stat().st_mode) for entry in folder.iterdir()} == {0o600}


def test_whatever_changes_the_code_changes_the_key(builds, monkeypatch):
    for _ in range(2):
        xhlo.compile(NEGATE)
        xhlo.compile(ABS)
        xhlo.compile(NEGATE, fast_math=True)
        xhlo.compile(xhlo.parse(NEGATE))
    assert len(builds) == 4
    monkeypatch.setattr(cache, "own_code", lambda: b"edited")
    xhlo.compile(NEGATE)
    assert len(builds) == 5


@pytest.mark.parametrize("name", ["simplify.py", "coefficients.json"])
def test_the_key_follows_every_kind_of_source_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "part").mkdir()
    digests = set()
    for contents in "12":
        (tmp_path / "part" / name).write_text(contents)
        digests.add(cache.own_code.__wrapped__())
    assert len(digests) == 2


def test_the_cache_can_be_turned_off(folder):
    xhlo.compile(NEGATE, cache=False)
    assert not folder.exists()


def flip_a_bit(entry, _other):
    data = bytearray(entry.read_bytes())
    data[-200] ^= 1
    entry.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda entry, _: entry.write_bytes(entry.read_bytes()[:100]),
        lambda entry, _: entry.write_bytes(b""),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, _: entry.chmod(0o666),
        lambda entry, _: (entry.unlink(), entry.mkdir()),
        lambda entry, _: (entry.unlink(), os.mkfifo(entry)),
    ],
)
def test_a_damaged_or_foreign_entry_is_a_miss(builds, folder, damage):
    xhlo.compile(NEGATE)
    (entry,) = modules_in(folder)
    xhlo.compile(ABS)
    (other,) = modules_in(folder) - {entry}
    damage(entry, other)
    descriptors = len(os.listdir("/dev/fd"))
    assert xhlo.compile(NEGATE)(5) == -5
    assert len(builds) == 3
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_an_entry_that_cannot_be_deleted_does_not_shield_older_ones(folder, monkeypatch):
    xhlo.compile(NEGATE)
    (oldest,) = modules_in(folder)
    (stuck := folder / f"{'0' * 64}.xhlo").mkdir()
    os.utime(oldest, (0, 0))
    os.utime(stuck, (1, 1))
    monkeypatch.setattr(cache, "MOST_ENTRIES", 1)
    xhlo.compile(ABS)
    assert not oldest.exists()


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("in the way")
    assert xhlo.compile(NEGATE)(5) == -5


def test_the_entry_used_longest_ago_goes_and_other_files_stay(builds, folder, monkeypatch):
    xhlo.compile(NEGATE)
    xhlo.compile(ABS)
    monkeypatch.setattr(cache, "MOST_ENTRIES", 5)  # Those of the new module, and one more.
    (folder / "notes.txt").write_text("mine")
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    xhlo.compile(NEGATE)
    xhlo.compile(NEGATE.replace("negate", "not"))
    xhlo.compile(NEGATE)
    assert len(builds) == 3
    assert len(list(folder.glob("*.xhlo"))) == 5 and len(modules_in(folder)) == 2
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("size", [10, 3000])
def test_neither_bound_is_ever_passed(folder, monkeypatch, size):
    monkeypatch.setattr(cache, "CAPACITY", 100_000)
    monkeypatch.setattr(cache, "MOST_ENTRIES", 64)
    for k in range(200):
        cache.Entry(folder, [str(k)]).write(bytes(size))
        sizes = [entry.stat().st_size for entry in folder.iterdir()]
        assert len(sizes) <= 64 and sum(sizes) <= 100_000
    assert len(sizes) > 25 and cache.Entry(folder, ["199"]).read() == bytes(size)


WRITER = """if True:
    import itertools, pathlib, sys
    from xhlo.runtime import cache
    cache.MOST_ENTRIES = 6
    for k in itertools.count():
        cache.Entry(pathlib.Path(sys.argv[1]), [str(k % 8)]).write(bytes([k % 8]) * 500_000)
        if k == 8:
            print(flush=True)
"""


def test_readers_see_whole_entries_while_writers_race_and_are_killed(folder):
    words = [sys.executable, "-c", WRITER, folder]
    writers = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(3)]
    hits = 0
    try:
        assert all(writer.stdout.readline() for writer in writers)
        for writer in writers:
            for k in list(range(8)) * 20:
                value = cache.Entry(folder, [str(k)]).read()
                assert value in (None, bytes([k]) * 500_000)
                hits += value is not None
            assert writer.poll() is None
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert hits and xhlo.compile(NEGATE)(5) == -5


def test_the_draft_of_a_killed_writer_goes_in_its_turn(folder, monkeypatch):
    folder.mkdir()
    (draft := folder / f"{'0' * 64}.xhlo.0123456789abcdef").write_bytes(b"half")
    os.utime(draft, (0, 0))
    monkeypatch.setattr(cache, "MOST_ENTRIES", 2)
    xhlo.compile(NEGATE)
    assert not draft.exists()


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """An empty working directory, and none of the variables that lead to a cache."""
    for name in "HOME", "XDG_CACHE_HOME", "XHLO_CACHE_DIR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    return work


@pytest.mark.parametrize(
    "variables",
    [{}, {"HOME": "~"}, {"XHLO_CACHE_DIR": "~/code"}, {"XDG_CACHE_HOME": "~/.cache"}],
    ids=str,
)
def test_with_no_home_folder_nothing_is_cached(elsewhere, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert xhlo.compile(NEGATE)(5) == -5
    assert not list(elsewhere.iterdir())


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(elsewhere, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XHLO_CACHE_DIR", "~/code")
    xhlo.compile(NEGATE)
    assert len(modules_in(tmp_path / "code")) == 1
    assert not list(elsewhere.iterdir())


def test_a_folder_that_cannot_be_written_is_still_read(builds, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    xhlo.compile(NEGATE)
    for name in "utime", "replace", "mkdir":
        monkeypatch.setattr(os, name, refuse)
    assert (xhlo.compile(NEGATE)(5), xhlo.compile(ABS)(-5)) == (-5, 5)
    assert len(builds) == 2


@pytest.mark.parametrize(
    "line",
    [
        "hlo-opt --stage=asm",
        "hlo-run",
        "hlo-compile -o {}/model.o",
        "python -c __import__('xhlo').compile(input())(1)",
    ],
)
def test_commands_run_in_a_deleted_directory(elsewhere, tmp_path, monkeypatch, line):
    monkeypatch.setenv("XHLO_CACHE_DIR", "relative")
    elsewhere.rmdir()
    name, *flags = line.format(tmp_path).split()
    words = [Path(sys.executable).with_name(name), *flags]
    done = subprocess.run(words, input=NEGATE, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_second_process_compiles_nothing_at_all():
    """Not even the runtime, whose code must therefore hold no address."""
    script = f"import xhlo; print(xhlo.compile({NEGATE!r})(5))"
    no_llvm = "import llvmlite.binding as llvm; llvm.parse_assembly = None; import sys; "
    no_llvm += "sys.modules['xhlo.driver.units'] = None; "
    for start in "", no_llvm:
        assert subprocess.check_output([sys.executable, "-c", start + script], text=True) == "-5\n"
