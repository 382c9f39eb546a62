"""The `abi.Device` of the simulator, which hands each request to Python."""

from xhlo.runtime.cuda.abi import Device
from xhlo.runtime.language.definitions import native
from xhlo.runtime.language.layouts import Int32
from xhlo.runtime.native.externs import call_with_integers


class SimulatedDevice(Device):
    """Python functions, which take the arguments that follow the device."""

    on_launch: object
    on_copy: object
    on_read: object
    on_mark: object


@native
def launch(device: SimulatedDevice, kernel: int, arguments: int) -> Int32:
    return call_with_integers(device.on_launch, "nn", kernel, arguments, 0)


@native
def copy(device: SimulatedDevice, target: int, source: int, size: int) -> Int32:
    return call_with_integers(device.on_copy, "nnn", target, source, size)


@native
def read(device: SimulatedDevice, target: int, source: int, size: int) -> Int32:
    return call_with_integers(device.on_read, "nnn", target, source, size)


@native
def mark(device: SimulatedDevice, kind: int, condition: int, limit: int) -> Int32:
    return call_with_integers(device.on_mark, "nnn", kind, condition, limit)


REQUESTS = launch, copy, read, read, mark
