"""Fourier transforms of one dimension, with one in each vector lane.

    for each vector of transforms, in parallel:
        compute their points into a scratch buffer, through a transpose if they lie in rows
        for each radix: a stage of butterflies, from one half of the buffer to the other
        compute the consumers from the results, through a transpose if they lie in rows

An even number of reals is transformed as half as many complex ones, which a further step untangles.
A length with a large prime factor takes a convolution: two transforms, with a mix around each.
"""

from collections.abc import Generator, Hashable, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xdsl.ir import SSAValue

from xhlo.analysis.fourier import LARGEST_UNROLLED, Transforms, bluestein, factors_of, rader, roots
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.schedules.cpu import Fourier
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, round_up
from xhlo.lowering.cpu.fourier.butterflies import Point
from xhlo.lowering.cpu.fourier.stages import Points
from xhlo.lowering.cpu.spread import least, spread
from xhlo.lowering.kernel.epilogue import Epilogue
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import make_complex


def fourier_skeleton(fusion: FusionLowering, schedule: Fourier) -> Sequence[SSAValue]:
    kernel, lanes = Kernel(fusion), schedule.lanes
    transforms = Transforms(fusion.anchor(hlo.DftOp))
    count, epilogue = transforms.count, Epilogue(kernel)
    require(transforms.staged, f"a transform of {transforms.length} points is too long")
    require(lanes <= count, f"it has {lanes} lanes, but only {count} transforms")
    run = transforms.inner if transforms.inner >= lanes else count
    with spread(kernel, [count // run * ceil_div(run, lanes)], schedule.threads) as (task,):
        # The last vector of a run overlaps the one before, which spares it all masks.
        outer, vector = delinearize(task, [count // run, ceil_div(run, lanes)])
        group = Group(
            kernel, transforms, lanes, outer * run + least(kernel, vector * lanes, run - lanes)
        )
        group.load(schedule.transposed_load)
        group.transform()
        group.store(epilogue, schedule.transposed_store)
    return kernel.launch()


class Group:
    """The transforms from the `first` on that fill one vector.

    They lie in one half of a buffer, and each step moves them to the other.
    """

    def __init__(self, kernel: Kernel, transforms: Transforms, lanes: int, first: Expr) -> None:
        self.kernel, self.transforms, self.lanes, self.first = kernel, transforms, lanes, first
        self.op, self.length = kernel.fusion.anchor(hlo.DftOp), transforms.length
        self.is_odd_real = self.op.fft_type == "RFFT" and not transforms.is_paired
        self.element = element_of(self.op.result).part
        self.staged = transforms.staged or self.length
        self.pitch = round_up(2 * transforms.held, lanes)
        """The numbers of one transform."""
        self.buffer, self.origin = kernel.alloc(2 * self.pitch * lanes, self.element), ZERO
        self.tables: dict[Hashable, SSAValue] = {}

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

    def _write(self, z: Point, epilogue: Epilogue, lane: Expr, k: Expr) -> None:
        z = z.exchanged().scaled(1 / self.op.length) if self.op.is_inverse else z
        if self.op.fft_type != "IRFFT":
            elements = [(make_complex(z.real, z.imag), k)]
        elif self.transforms.is_paired:
            elements = [(z.real, k * 2), (z.imag, k * 2 + 1)]
        else:
            elements = [(z.real * 2, k)]
        for value, place in elements:
            epilogue.store(value, self.transforms.index(self.op.result, self.first + lane, place))

    def load(self, is_transposed: bool) -> None:
        """Reals lie two to a point."""
        x, is_real = self.op.operand, self.op.fft_type == "RFFT"
        count = shape_of(x)[self.op.dimension]
        with self._each(count, is_transposed) as (lane, k, points):
            z = self.kernel[x, self.transforms.index(x, self.first + lane, k)]
            if is_real:
                points.store_real(z, k)
            else:
                point = Point(z.real, z.imag)
                points.store(point.exchanged() if self.op.is_inverse else point, k)
        if is_transposed:
            self._transpose(ceil_div(count, 1 + is_real), from_rows=True)

    def store(self, epilogue: Epilogue, is_transposed: bool) -> None:
        count = self.transforms.wanted
        if is_transposed:
            self._transpose(count, from_rows=False)
        with self._each(count, is_transposed) as (lane, k, points):
            self._write(points.load(k), epilogue, lane, k)

    def _transpose(self, points: int, from_rows: bool) -> None:
        """Between a row for each transform and a lane for each, square by square."""
        side, order, (source, target) = self.lanes, 1 if from_rows else -1, self._turn()
        steps, pitches = (side, side * side)[::order], (self.pitch, side)[::order]
        with self.kernel.loop(ceil_div(2 * points, side)) as k:
            starts, buffers = (source + k * steps[0], target + k * steps[1]), [self.buffer] * 2
            self.kernel.insert(loop.TransposeOp.at(starts, buffers, side=side, pitches=pitches))

    def transform(self) -> None:
        n, kind, is_paired = self.length, self.op.fft_type, self.transforms.is_paired
        if kind == "IRFFT":
            self._complete_spectrum()
        if self.staged == n and self.is_odd_real:
            self._real_stages()
        elif self.staged == n:
            self._stages(n)
        elif self.staged < n:
            self._rader()
        else:
            self._bluestein()
        if kind == "RFFT" and is_paired:
            with self._across() as (_, points):
                points.store(points.load(0), n)
            self._tangle(0.5, 0.5)

    def _complete_spectrum(self) -> None:
        """From the half that reals have. What must be real is taken to be. Parts are exchanged.

        An odd number of reals are twice the real parts of that half's own transform.
        """
        n, is_paired = self.length, self.transforms.is_paired
        with self._across() as (_, points):
            for k in (0, n) if is_paired else (0,):
                z = points.load(k)
                points.store(Point(z.real.like(0), z.imag * (1 if is_paired else 0.5)), k)
        if is_paired:
            self._tangle(1, -1)
        elif n > 1:
            zero = self.kernel.constant(0, self.element)
            with self._each(n // 2, is_in_rows=False) as (_, k, points):
                points.store(Point(zero, zero), n - 1 - k)

    def _real_stages(self) -> None:
        """Nearly half of the transforms that the first stage leaves mirror the others."""
        n, k = self.length, np.arange(self.transforms.wanted)
        if not (radices := [radix for radix in factors_of(n) if radix <= LARGEST_UNROLLED]):
            self._pick(np.ones(n), np.arange(n))
            return self._stages(n)
        radix, table = radices[-1], self._table(roots(np.arange(n), n))
        self._step(loop.ButterfliesOp, [table], n // radix, 1, radix=radix, is_real=True)
        self._stages(n // radix, kept := radix // 2 + 1)
        is_kept = k % radix < kept
        rows, columns = np.divmod(np.where(is_kept, k, n - k), radix)
        return self._mix(is_kept, rows * kept + columns, ~is_kept, rows * kept + columns)

    def _stages(self, length: int, abreast: int = 1) -> None:
        n = length * abreast
        turns = roots(np.arange(n), n)
        for radix in factors_of(length):
            sizes = n // abreast // radix, abreast
            if radix <= LARGEST_UNROLLED:
                self._step(loop.ButterfliesOp, [self._table(turns)], *sizes, radix=radix)
            else:
                steps = np.arange(radix // 2 + 1)
                table = np.append(turns, roots(np.outer(steps, steps[1:]), radix))
                self._step(loop.OddButterfliesOp, [self._table(table)], *sizes, radix)
            abreast *= radix

    def _bluestein(self) -> None:
        """Conjugating before and after the second transform inverts it."""
        n, size, wanted = self.length, self.staged, min(self.transforms.wanted, self.length)
        (chirp, spectrum), k = bluestein(n, wanted, size), np.arange(size)
        self._pick(np.pad(chirp, (0, size - n)), k % n)
        self._stages(size)
        self._mix(0, k, spectrum.conj(), k)
        self._stages(size)
        self._mix(0, k[:wanted], chirp[:wanted], k[:wanted])

    def _rader(self) -> None:
        """As `_bluestein`. The first point stays out of the stages, in the `last` place."""
        (powers, spectrum), last = rader(self.length), self.length - 1
        k, wanted = np.arange(self.length), min(self.transforms.wanted, self.length)

        def stages() -> None:
            before = self.origin
            self._stages(last)
            with self._across() as (lane, points):
                points.store(points._replace(origin=before + lane).load(last), last)

        self._pick(np.ones(self.length), np.append(powers, 0), is_conjugated=k == last)
        stages()
        # The first point adds to each result, and the sum of the others to it.
        own, other = np.where(k == last, 0, last), np.where(k == last, last, k)
        self._mix(k % last == 0, own, np.append(spectrum.conj(), 1), other)
        stages()
        places = np.argsort(np.append(powers[-k[:last]], 0))[:wanted]
        self._mix(places == last, places, places < last, places)

    def _pick(self, w: NDArray[Any], places: NDArray[Any], is_conjugated: Any = False) -> None:
        """`y[k] = w[k] * x[places[k]]`, for the `x` that was loaded."""
        if not self.is_odd_real:
            return self._mix(np.where(is_conjugated, 0, w), places, w * is_conjugated, places)
        with self._across() as (_, points):
            points.store_real(self.kernel.constant(0, self.element), self.length)
        part = np.where(places % 2, 0.5j, 0.5)
        return self._mix(w * part.conj(), places // 2, w * part, places // 2)

    def _mix(self, a: ArrayLike, own: NDArray[Any], b: ArrayLike, other: NDArray[Any]) -> None:
        """`y[k] = a[k] * x[own[k]] + b[k] * conj(x[other[k]])`."""
        weights = np.stack([np.broadcast_to(each, own.shape) for each in (a, b)], -1)
        places = self._constant(np.stack([own, other], -1).astype(np.int32))
        self._step(loop.MixOp, [self._table(weights), places], len(own))

    def _tangle(self, own: float, opposite: float) -> None:
        turn = 1j * roots(np.arange(self.length + 1), 2 * self.length)
        table = self._table(np.stack([own * (1 - turn), opposite * (1 + turn)], -1))
        self._step(loop.TangleOp, [table], self.length)

    def _table(self, values: NDArray[Any]) -> SSAValue:
        parts = np.stack([np.real(values), np.imag(values)], -1)
        return self._constant(parts.astype(self.element.dtype))

    def _constant(self, array: NDArray[Any]) -> SSAValue:
        if (key := (array.dtype, array.tobytes())) not in self.tables:
            (self.tables[key],) = self.kernel.fusion.insert(hlo.ConstantOp.holding(array))
        return self.kernel.reach(self.tables[key])

    def _step(
        self, kind: type[loop.FourierStepOp], tables: list[SSAValue], *sizes: int, **more: Any
    ) -> None:
        index = *self._turn(), *[ZERO] * len(tables), *map(Expr, sizes)
        arrays = self.buffer, self.buffer, *tables
        self.kernel.insert(kind.at(index, arrays, lanes=self.lanes, **more))
