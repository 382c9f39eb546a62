"""Limits of control groups, on mock trees of files: in Python, and in a library of hlo-compile."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import xhlo
from xhlo.runtime import capacity, cgroups

CORES = 64
UNLIMITED = 9223372036854771712


def v2(group, cores=None, memory=None):
    quota = "max" if cores is None else int(cores * 1000)
    return {f"{group}/cpu.max": f"{quota} 1000", f"{group}/memory.max": memory or "max"}


def v1_cpu(group, cores=None):
    quota = -1 if cores is None else int(cores * 1000)
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 1000}


def v1_memory(group, memory=UNLIMITED):
    return {f"{group}/memory.limit_in_bytes": memory}


# The lines of /proc/self/cgroup; each mount's root, folder and type; the files; the limits.
LAYOUTS = {
    "no groups": ([], [], {}, (CORES, None)),
    "no limits": (["0::/a"], [("/", "u", "cgroup2")], v2("u") | v2("u/a"), (CORES, None)),
    "nested": (
        ["0::/a/b/c"],
        [("/", "u", "cgroup2")],
        v2("u/a", 2.5, 9000) | v2("u/a/b", 7, 5000) | v2("u/a/b/c") | v2("u/a/other", 1, 10),
        (3, 5000),
    ),
    "the own group is least": (
        ["0::/a/b"],
        [("/", "u", "cgroup2")],
        v2("u/a", 8, 9000) | v2("u/a/b", 0.1, 100),
        (1, 100),
    ),
    "more than the machine": (["0::/"], [("/", "u", "cgroup2")], v2("u", 500), (CORES, None)),
    "a namespace": (["0::/"], [("/", "u", "cgroup2")], v2("u", 4, 700) | v2(".", 1, 1), (4, 700)),
    "outside the namespace": (
        ["0::/../b"],
        [("/", "u", "cgroup2")],
        v2("u", 4, 700) | v2("b", 1, 1),
        (CORES, None),
    ),
    "version 1": (
        ["5:cpuset:/x", "4:cpuacct,cpu:/a/b", "3:memory:/m", "1:name=systemd:/x"],
        [("/", "cpu,cpuacct", "cgroup"), ("/", "memory", "cgroup")],
        v1_cpu("cpu,cpuacct")
        | v1_cpu("cpu,cpuacct/a", 5)
        | v1_cpu("cpu,cpuacct/a/b")
        | v1_cpu("cpu,cpuacct/x", 1)
        | v1_memory("memory")
        | v1_memory("memory/m", 4096),
        (5, 4096),
    ),
    "a container that sees a subtree": (
        ["2:cpu:/docker/7/job", "1:memory:/docker/7"],
        [
            ("/docker/7", "cpu", "cgroup"),
            ("/docker/7/j", "other", "cgroup"),
            ("/docker/7", "memory", "cgroup"),
        ],
        v1_cpu("cpu", 9)
        | v1_cpu("cpu/job", 6)
        | v1_cpu("other", 1)
        | v1_memory("memory")
        | {"memory/memory.stat": "cache 1\nhierarchical_memory_limit 8192\nrss 2"},
        (6, 8192),
    ),
    "hybrid": (
        ["1:cpu:/a", "0::/b"],
        [("/", "cpu", "cgroup"), ("/", "unified", "cgroup2")],
        v1_cpu("cpu/a", 2) | v1_cpu("cpu/b", 1) | {"unified/b/memory.max": 300},
        (2, 300),
    ),
    "odd names": (
        [r"0::/my\x2dunit/a b:c"],
        [(r"/my\134x2dunit", r"two\040words\040here", "cgroup2")],
        v2("two words here/a b:c", 3, 50),
        (3, 50),
    ),
    "nonsense": (
        ["0::/a"],
        [("/", "u", "cgroup2")],
        {"u/a/cpu.max": "", "u/a/memory.max": "much", "u/cpu.max/folder": ""},
        (CORES, None),
    ),
}


@pytest.fixture(params=LAYOUTS)
def limits(request, tmp_path):
    """Writes a layout, whose /proc/self is `tmp_path`, and gives its cores and its memory."""
    memberships, mounts, files, expected = LAYOUTS[request.param]
    lines = [f"20 1 0:9 / / rw - overlay overlay rw,lowerdir={'x' * 9000}"] + [
        f"30 20 0:26 {root} {tmp_path}/{folder} rw shared:4 - {type} cgroup rw"
        for root, folder, type in mounts
    ]
    if memberships:
        files = files | {"cgroup": "\n".join(memberships), "mountinfo": "\n".join(lines)}
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{contents}\n")
    return expected


@pytest.fixture
def mocked(tmp_path, monkeypatch):
    def forget():
        capacity._core_limits.cache_clear()
        capacity.memory_bytes.cache_clear()

    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
    monkeypatch.delenv("XHLO_NUM_THREADS", raising=False)
    forget()
    yield forget
    forget()


def test_the_least_limit_counts(limits, mocked):
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (capacity.thread_count(), capacity.memory_bytes()) == (limits[0], limits[1] or physical)


def test_a_cached_program_is_refused_where_it_does_not_fit(mocked, tmp_path):
    text = "y = negate(f32[1024] parameter(0))"
    xhlo.compile(text)
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / {tmp_path} rw - cgroup2 none rw\n")
    (tmp_path / "memory.max").write_text("4096\n")
    mocked()
    with pytest.raises(xhlo.ExecutionError, match=r"needs 8\.0 KiB .* has 4\.0 KiB"):
        xhlo.compile(text)


COUNTING = rf"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

static int threads = 1;
static float x[MODEL_ARGUMENT0_DIM0], y[MODEL_ARGUMENT0_DIM0];

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode) {{
  return __real_fopen(strncmp(path, "/proc/self/", 11) ? path : path + 11, mode);
}}
int __wrap_sched_getaffinity(int process, size_t size, void *mask) {{
  memset(mask, 255, {CORES // 8});
  return 0;
}}
int __wrap_pthread_create(void) {{ return ++threads; }}

int main(void) {{
  int status = model_run(x, y, aligned_alloc(MODEL_SCRATCH_ALIGNMENT, MODEL_SCRATCH_BYTES));
  printf("%d", threads);
  return status;
}}
"""


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """A C program that takes its working directory for /proc/self, and counts its threads."""
    folder = tmp_path_factory.mktemp("library")
    (folder / "model.hlo").write_text("y = negate(f32[1000000] parameter(0))")
    (folder / "main.c").write_text(COUNTING)
    wraps = [f"-Wl,--wrap={name}" for name in ("fopen", "sched_getaffinity", "pthread_create")]
    for line in (
        [Path(sys.executable).with_name("hlo-compile"), "model.hlo", "-o", "model.o"],
        ["cc", "main.c", "model.o", *wraps, "-pthread", "-lm", "-o", "main"],
    ):
        subprocess.run(line, cwd=folder, check=True)
    return folder / "main"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux's cc")
def test_a_library_starts_as_many_threads(limits, counting, tmp_path):
    assert int(subprocess.check_output(counting, cwd=tmp_path, env={}, timeout=60)) == limits[0]
