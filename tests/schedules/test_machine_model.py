"""Schedules follow the machine model, but on the CPU no result follows its cores."""

import jax.numpy as jnp
import numpy as np
import pytest
from machines import SMALL, pipeline_on
from nvptx.checks import text_of

import xhlo
from xhlo.dialects import context
from xhlo.dialects.hlo.program import fusions_of
from xhlo.driver.stages import passes_to
from xhlo.machine.caches import host_caches
from xhlo.machine.target import Target


def schedule_of(function, *shapes, **machine):
    module = xhlo.parse(text_of(function, [np.zeros(shape, np.float32) for shape in shapes]))
    Target(**machine).attach(module)
    for step in passes_to("scheduled", module, "cpu"):
        step.apply(context(), module)
    return fusions_of(module)[0].schedule.data


def test_a_block_of_rows_follows_the_first_cache():
    def centred(x):
        return x - x.max(1, keepdims=True)

    blocks = [schedule_of(centred, (1 << 16, 100), l1_bytes=n).block for n in (16 << 10, 64 << 10)]
    assert blocks[1] == 4 * blocks[0]


@pytest.mark.parametrize("cache", [64 << 10, 512 << 10])
def test_the_packed_block_of_a_product_fits_half_of_the_second_cache(cache):
    _, columns, steps = schedule_of(jnp.matmul, (2048, 2048), (2048, 2048), l2_bytes=cache).block
    assert cache // 8 < 4 * columns * steps <= cache // 2


def test_a_tile_of_sums_follows_the_registers():
    few, many = (
        np.prod(schedule_of(jnp.matmul, (960, 960), (960, 960), vector_registers=n).registers)
        for n in (16, 32)
    )
    assert few < 16 < many < 32


def test_many_cores_get_more_tasks():
    few, many = (schedule_of(jnp.exp, (1 << 24,), cores=n).tiles[0] for n in (2, 128))
    assert few == 4 * many


def test_the_number_of_cores_changes_no_sum():
    def sums(x):
        return x.sum(), x.sum(0), x.sum(1), x.T @ x[:, :3], x.ravel().cumsum()

    x = np.random.default_rng(0).standard_normal((9000, 70), np.float32)
    few, many = (
        xhlo.compile(text_of(sums, [x]), passes=pipeline_on(**SMALL, cores=n))(x) for n in (1, 999)
    )
    np.testing.assert_equal(few, many)


def test_the_caches_are_those_that_the_host_reports(tmp_path):
    caches = [
        (1, "Data", "48K"),
        (1, "Instruction", "32K"),
        (2, "Unified", "2048K"),
        (3, "Unified", "1K"),
    ]
    for number, (level, kind, size) in enumerate(caches):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, text in {
            "level": level,
            "type": kind,
            "size": size,
            "coherency_line_size": 128,
        }.items():
            (folder / name).write_text(f"{text}\n")
    assert host_caches(tmp_path) == {"l1_bytes": 48 << 10, "l2_bytes": 2 << 20, "line_bytes": 128}
    assert host_caches(tmp_path / "missing") == {}


def test_a_model_with_no_cache_is_refused():
    with pytest.raises(xhlo.InvalidProgramError, match="l1_bytes cannot be 0"):
        schedule_of(jnp.exp, (100,), l1_bytes=0)
