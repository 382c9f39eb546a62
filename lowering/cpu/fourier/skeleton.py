"""Fourier transforms of one dimension, with one in each vector lane.

    for each vector of transforms, in parallel:
        compute their points into a scratch buffer, through a transpose if they lie in rows
        for each radix: a stage of butterflies, from one half of the buffer to the other
        store the results, through a transpose if they lie in rows

Real numbers are transformed as half as many complex ones, which a further step untangles.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from xdsl.ir import SSAValue

from xhlo.analysis.fourier import Transforms, radices_of, roots
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.schedules.cpu import Fourier
from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.cpu.fourier.butterflies import Point
from xhlo.lowering.cpu.fourier.stages import Scratch
from xhlo.lowering.cpu.spread import least, spread
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar, make_complex


def fourier_skeleton(fusion: FusionLowering, schedule: Fourier) -> Sequence[SSAValue]:
    kernel, lanes = Kernel(fusion), schedule.lanes
    transforms = Transforms(op := fusion.anchor(hlo.DftOp))
    radices, count = radices_of(transforms.length), transforms.count
    require(radices is not None, f"{transforms.length} has a prime factor over 13")
    require(lanes <= count, f"it has {lanes} lanes, but only {count} transforms")
    run = transforms.inner if transforms.inner >= lanes else count
    output = kernel.output_like(op.result)
    with spread(kernel, [count // run * ceil_div(run, lanes)], schedule.threads) as (task,):
        # The last vector of a run overlaps the one before, which spares it all masks.
        outer, vector = delinearize(task, [count // run, ceil_div(run, lanes)])
        group = Group(
            kernel, transforms, lanes, outer * run + least(kernel, vector * lanes, run - lanes)
        )
        group.load(schedule.transposed_load)
        group.transform(radices or [])
        group.store(output, schedule.transposed_store)
    return fusion.picked(kernel.launch())


class Group:
    """The transforms from the `first` on that fill one vector."""

    def __init__(self, kernel: Kernel, transforms: Transforms, lanes: int, first: Expr) -> None:
        self.kernel, self.transforms, self.first = kernel, transforms, first
        self.op, self.length = kernel.fusion.anchor(hlo.DftOp), transforms.length
        self.scratch = Scratch(kernel, self.length, lanes, element_of(self.op.result).part)

    def _read(self, lane: Expr, k: Expr) -> Point:
        def element(k: Expr) -> Scalar:
            return self.kernel[x, self.transforms.index(x, self.first + lane, k)]

        x = self.op.operand
        if self.op.fft_type == "RFFT":
            return Point(element(k * 2), element(k * 2 + 1))
        z = element(k)
        return Point(z.imag, z.real) if self.op.is_inverse else Point(z.real, z.imag)

    def _write(self, z: Point, output: SSAValue, lane: Expr, k: Expr) -> None:
        z = z.exchanged().scaled(1 / self.op.length) if self.op.is_inverse else z
        if self.op.fft_type == "IRFFT":
            elements = [(z.real, k * 2), (z.imag, k * 2 + 1)]
        else:
            elements = [(make_complex(z.real, z.imag), k)]
        for value, place in elements:
            self.kernel.store(
                value, output, self.transforms.index(output, self.first + lane, place)
            )

    def load(self, is_transposed: bool) -> None:
        kernel, scratch, origin = self.kernel, self.scratch, self.scratch.place
        points = self.length + (self.op.fft_type == "IRFFT")
        if not is_transposed:
            with kernel.loop(points) as k, scratch.each_lane() as lane:
                return scratch.store(self._read(lane, k), origin + lane, k)
        with kernel.loop(scratch.lanes) as row, self._along_row(points) as k:
            z, at = self._read(row, k), origin + row * scratch.pitch + k * 2
            kernel.store(z.real, scratch.buffer, at)
            kernel.store(z.imag, scratch.buffer, at + 1)
        self._transpose(points, from_rows=True)

    def store(self, output: SSAValue, is_transposed: bool) -> None:
        kernel, scratch = self.kernel, self.scratch
        points = self.length + (self.op.fft_type == "RFFT")
        if is_transposed:
            self._transpose(points, from_rows=False)
        origin = scratch.place
        if not is_transposed:
            with kernel.loop(points) as k, scratch.each_lane() as lane:
                return self._write(scratch.load(origin + lane, k), output, lane, k)
        with kernel.loop(scratch.lanes) as row, self._along_row(points) as k:
            at = origin + row * scratch.pitch + k * 2
            z = Point(kernel.load(scratch.buffer, at), kernel.load(scratch.buffer, at + 1))
            self._write(z, output, row, k)

    def _along_row(self, points: int) -> AbstractContextManager[Expr]:
        lanes = self.kernel.target.vector_bits // self.scratch.element.bits
        return self.kernel.loop(points, "vector", lanes=min(lanes, power_of_two_above(points)))

    def _transpose(self, points: int, from_rows: bool) -> None:
        """Between a row for each transform and a lane for each, square by square."""
        scratch, side, (source, target) = self.scratch, self.scratch.lanes, self.scratch.turn()
        steps, pitches = (side, side * side), (scratch.pitch, side)
        steps, pitches = (steps, pitches) if from_rows else (steps[::-1], pitches[::-1])
        with self.kernel.loop(ceil_div(2 * points, side)) as k:
            starts, buffers = (source + k * steps[0], target + k * steps[1]), [scratch.buffer] * 2
            self.kernel.insert(loop.TransposeOp.at(starts, buffers, side=side, pitches=pitches))

    def transform(self, radices: list[int]) -> None:
        scratch, n = self.scratch, self.length
        turn = 1j * roots(np.arange(n + 1), 2 * n)
        if self.op.fft_type == "IRFFT":
            # What must be real is taken to be. The parts are exchanged.
            origin, zero = scratch.place, self.kernel.constant(0, scratch.element)
            with scratch.each_lane() as lane:
                for k in (0, n):
                    self.kernel.store(zero, scratch.buffer, origin + k * 2 * scratch.lanes + lane)
            scratch.tangle(1 - turn, -1 - turn)
        scratch.transform(radices)
        if self.op.fft_type == "RFFT":
            origin = scratch.place
            with scratch.each_lane() as lane:
                scratch.store(scratch.load(origin + lane, 0), origin + lane, n)
            scratch.tangle((1 - turn) / 2, (1 + turn) / 2)
