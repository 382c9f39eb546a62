"""What the platform cuda says where it cannot run, and its parts that need no device."""

import os
import subprocess
import sys

import numpy as np
import pytest

from xhlo.runtime import dlpack
from xhlo.runtime.abi import Array
from xhlo.runtime.signature import Signature

COMPILE = """
import xhlo
try:
    xhlo.compile("ENTRY e { ROOT x = f32[] parameter(0) }", "gpu")
except xhlo.Error as error:
    print(error)
"""


def message_after(preamble: str) -> str:
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", preamble + COMPILE]
    return subprocess.run(command, env=hidden, capture_output=True, text=True, check=True).stdout


def test_a_missing_extra():
    assert "install xhlo[cuda]" in message_after("import sys; sys.modules['cuda.bindings'] = None")


def test_no_driver_or_no_device():
    pytest.importorskip("cuda.bindings")
    message = message_after("")
    assert "libcuda was not found" in message or "CUDA_VISIBLE_DEVICES" in message
    assert "cuda-sim" in message


@pytest.mark.parametrize("element", ["pred", "s8", "u16", "f16", "f32", "s64", "c64", "c128"])
def test_capsules_agree_with_numpys(element):
    type = Array(element, (2, 3))
    array = np.zeros(type.shape, type.dtype)
    ours = dlpack.read(dlpack.capsule_of(type, array.ctypes.data, 0, array))
    assert ours[:2] == dlpack.read(array.__dlpack__())[:2] == (type, array.ctypes.data)


def test_a_capsule_keeps_its_owner_for_as_long_as_it_lives():
    owner = object()
    count = sys.getrefcount(owner)
    capsule = dlpack.capsule_of(Array("bf16", (4,)), 4096, 0, owner)
    assert sys.getrefcount(owner) == count + 1
    del capsule
    assert sys.getrefcount(owner) == count


def test_code_loads_between_far_apart_reservations():
    """As after CUDA has started: small mappings fill a hole, gigabytes away from large ones."""
    program = """
import mmap
from xhlo.runtime.cuda.simulator.processor import processor
from xhlo.runtime.native.call import RUNTIME, enter

RUNTIME.address(enter)
reserved = [mmap.mmap(-1, 1 << 20, prot=0) for _ in range(8192)]
reserved[0].close()
processor()"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_donor_spares_an_argument_that_was_copied_to_align_it(monkeypatch):
    pytest.importorskip("cuda.bindings")
    from xhlo.runtime.cuda import array
    from xhlo.runtime.cuda.function import CudaFunction

    type, function = Array("f32", (8,)), object.__new__(CudaFunction)
    function.signature = Signature((type, type), type, ((0, 0),))
    function._gpu, function._donors = None, function.signature.donors
    donor, inside, beyond, copy = (
        array.DeviceArray(None, type, at, None) for at in (0, 4, 36, 256)
    )
    monkeypatch.setattr(array, "duplicate", lambda _: "a copy")
    for other in inside, beyond:
        leaves = [(donor, type, ""), (other, type, "")]
        (result,) = function._results([donor, copy], [donor, other], leaves)
        assert (result == "a copy") == (other is inside)
