"""Fourier transforms of one dimension, with one in each vector lane.

    for each vector of transforms, in parallel:
        compute their points into a scratch buffer, through a transpose if they lie in rows
        for each radix: a stage of butterflies, from one half of the buffer to the other
        store the results, through a transpose if they lie in rows

Real numbers are transformed as half as many complex ones, which a further step untangles.
"""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from xhlo.analysis.fourier import Transforms, radices_of, roots
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.schedules.cpu import Fourier
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, round_up
from xhlo.lowering.cpu.fourier.butterflies import Point
from xhlo.lowering.cpu.fourier.stages import Points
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
    """The transforms from the `first` on that fill one vector.

    They lie in one half of a buffer, and each step moves them to the other.
    """

    def __init__(self, kernel: Kernel, transforms: Transforms, lanes: int, first: Expr) -> None:
        self.kernel, self.transforms, self.lanes, self.first = kernel, transforms, lanes, first
        self.op, self.length = kernel.fusion.anchor(hlo.DftOp), transforms.length
        self.element = element_of(self.op.result).part
        self.pitch = round_up(2 * (self.length + 1), lanes)
        """The numbers of one transform. That of reals has a point more."""
        self.buffer, self.origin = kernel.alloc(2 * self.pitch * lanes, self.element), ZERO

    def _turn(self) -> tuple[Expr, Expr]:
        """The origins of a step's source and target."""
        source, self.origin = self.origin, self.pitch * self.lanes - self.origin
        return source, self.origin

    @contextmanager
    def _across(self) -> Generator[tuple[Expr, Points]]:
        with self.kernel.loop(self.lanes, "vector", lanes=self.lanes) as lane:
            yield lane, Points(self.kernel, self.buffer, self.origin + lane, self.lanes)

    @contextmanager
    def _each(self, count: int, is_in_rows: bool) -> Generator[tuple[Expr, Expr, Points]]:
        """Loops over so many points of each transform, and gives that transform's points too."""
        kernel = self.kernel
        if not is_in_rows:
            with kernel.loop(count) as k, self._across() as (lane, points):
                yield lane, k, points
            return
        lanes = min(kernel.target.vector_bits // self.element.bits, power_of_two_above(count))
        with kernel.loop(self.lanes) as row, kernel.loop(count, "vector", lanes=lanes) as k:
            yield row, k, Points(kernel, self.buffer, self.origin + row * self.pitch)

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
        count = self.length + (self.op.fft_type == "IRFFT")
        with self._each(count, is_transposed) as (lane, k, points):
            points.store(self._read(lane, k), k)
        if is_transposed:
            self._transpose(count, from_rows=True)

    def store(self, output: SSAValue, is_transposed: bool) -> None:
        count = self.length + (self.op.fft_type == "RFFT")
        if is_transposed:
            self._transpose(count, from_rows=False)
        with self._each(count, is_transposed) as (lane, k, points):
            self._write(points.load(k), output, lane, k)

    def _transpose(self, points: int, from_rows: bool) -> None:
        """Between a row for each transform and a lane for each, square by square."""
        side, order, (source, target) = self.lanes, 1 if from_rows else -1, self._turn()
        steps, pitches = (side, side * side)[::order], (self.pitch, side)[::order]
        with self.kernel.loop(ceil_div(2 * points, side)) as k:
            starts, buffers = (source + k * steps[0], target + k * steps[1]), [self.buffer] * 2
            self.kernel.insert(loop.TransposeOp.at(starts, buffers, side=side, pitches=pitches))

    def transform(self, radices: Sequence[int]) -> None:
        n, abreast = self.length, 1
        if self.op.fft_type == "IRFFT":
            # What must be real is taken to be. The parts are exchanged.
            with self._across() as (_, points):
                for k in (0, n):
                    z = points.load(k)
                    points.store(Point(z.real.like(0), z.imag), k)
            self._tangle(1, -1)
        table = self._table(roots(np.arange(n), n))
        for radix in radices:
            self._step(loop.ButterfliesOp, table, n // abreast // radix, abreast, radix=radix)
            abreast *= radix
        if self.op.fft_type == "RFFT":
            with self._across() as (_, points):
                points.store(points.load(0), n)
            self._tangle(0.5, 0.5)

    def _tangle(self, own: float, opposite: float) -> None:
        turn = 1j * roots(np.arange(self.length + 1), 2 * self.length)
        table = self._table(np.stack([own * (1 - turn), opposite * (1 + turn)], -1))
        self._step(loop.TangleOp, table, self.length)

    def _table(self, values: NDArray[Any]) -> SSAValue:
        parts = np.stack([np.real(values), np.imag(values)], -1).astype(self.element.dtype)
        return self.kernel.reach(self.kernel.fusion.insert(hlo.ConstantOp.holding(parts))[0])

    def _step(
        self, kind: type[loop.FourierStepOp], table: SSAValue, *numbers: int, **more: Any
    ) -> None:
        index, arrays = (
            (*self._turn(), ZERO, *map(Expr, numbers)),
            (self.buffer, self.buffer, table),
        )
        self.kernel.insert(kind.at(index, arrays, lanes=self.lanes, **more))
