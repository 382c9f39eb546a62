"""Tests that need four CPU devices. `test_notes.py` runs them in a process of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differential.xla import as_stablehlo
from exporting import exported
from jax import lax
from jax.extend.backend import get_backend
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.xla_client import CompileOptions, DeviceAssignment

MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))


def sharded(*axes):
    return NamedSharding(MESH, P(*axes))


def constrained(a, b):
    def step(_, c):
        return lax.with_sharding_constraint(c @ b / 9, sharded("x"))

    z = lax.with_sharding_constraint(a @ b, sharded("y", "x"))
    return jnp.sin(z), lax.fori_loop(
        0, 3, step, lax.with_sharding_constraint(a, sharded(None, "y"))
    )


def by_device(a, b):
    def piece(p, q):
        q = lax.all_to_all(lax.ppermute(q, "x", [(0, 1), (1, 0)]), "y", 0, 1, tiled=True)
        return lax.psum(p, "x") + lax.axis_index("y") + lax.psum_scatter(q, "x", tiled=True).sum()

    both = P("x", "y")
    return jax.shard_map(piece, mesh=MESH, in_specs=both, out_specs=both, check_vma=False)(a, b), a


@pytest.mark.parametrize(
    ("source", "form"), [("hlo", "stablehlo"), ("stablehlo", "hlo"), ("stablehlo",) * 2]
)
@pytest.mark.parametrize("function", [constrained, by_device])
def test_each_device_gets_its_part_of_the_results(function, source, form):
    x = np.arange(64, dtype=np.float32).reshape(8, 8) / 50
    arguments = [jax.device_put(x, sharded("x")), jax.device_put(x.T, sharded("y", "x"))]
    jitted = jax.jit(function, out_shardings=(sharded(None, "x"), sharded(("x", "y"))))
    text = exported(jitted.lower(*arguments).as_text(source), form, "simplified")
    assert exported(text, form).count("\n") == text.count("\n")

    options = CompileOptions()
    build = options.executable_build_options
    build.num_partitions, build.use_spmd_partitioning, build.use_shardy_partitioner = 4, True, True
    options.device_assignment = DeviceAssignment.create(np.arange(4).reshape(1, 4))
    executable = get_backend("cpu").compile_and_load(as_stablehlo(text), jax.devices(), options)
    results = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
    for ours, theirs in zip(results, jitted(*arguments), strict=True):
        np.testing.assert_allclose(ours, [x.data for x in theirs.addressable_shards], 1e-4, 1e-4)
