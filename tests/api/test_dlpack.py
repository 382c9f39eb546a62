"""Arguments that only DLPack can deliver, in the types that NumPy lacks."""

import ctypes
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import xhlo
from xhlo.dialects.types.elements import BY_NAME
from xhlo.runtime import dlpack

NARROW = [name for name in BY_NAME if name.startswith(("bf", "f8"))]
VALUES = [0.5, 1, 4]


@pytest.mark.parametrize("platform", ["cpu", "interpreter", "cuda-sim"])
@pytest.mark.parametrize("name", NARROW)
def test_every_narrow_float_arrives(name, platform):
    run = xhlo.compile(f"x = {name}[3] parameter(0)\ny = f32[3] convert(x)", platform)
    x = jnp.asarray(np.array(VALUES, BY_NAME[name].dtype))
    assert run(SimpleNamespace(__dlpack__=x.__dlpack__)).tolist() == VALUES


def test_dlpack_serves_where_array_refuses_the_type():
    class Tensor:
        """As PyTorch's."""

        __dlpack__ = jnp.array(VALUES, jnp.bfloat16).__dlpack__

        def __array__(self, dtype=None, copy=None):
            raise TypeError("Got unsupported ScalarType BFloat16")

    assert xhlo.compile("x = bf16[3] parameter(0)\ny = f32[3] convert(x)")(Tensor())[2] == 4
    with pytest.raises(xhlo.ArgumentError, match=r"must be u16\[3\], but got bf16\[3\]"):
        xhlo.compile("x = u16[3] parameter(0)")(Tensor())


def test_a_versioned_capsule_is_viewed_with_its_strides():
    array = np.arange(8).astype(BY_NAME["bf16"].dtype)[::2]

    def export(**options):
        capsule = array.view(np.uint16).__dlpack__(max_version=(1, 0))
        pointer = dlpack.capsule_pointer(capsule, b"dltensor_versioned")
        ctypes.c_uint8.from_address(pointer + 52).value = 4  # dl_tensor.dtype.code = kDLBfloat
        return capsule

    view = dlpack.to_numpy(SimpleNamespace(__dlpack__=export))
    assert view.tolist() == [0, 2, 4, 6]
    assert np.shares_memory(view, array)


@pytest.mark.parametrize("given", [None, np._core._multiarray_umath._ARRAY_API])
def test_what_is_no_capsule_of_dlpack_is_refused(given):
    with pytest.raises(xhlo.ArgumentError, match="parameter 0 must be"):
        xhlo.compile("x = f32[3] parameter(0)")(SimpleNamespace(__dlpack__=lambda **_: given))
