"""A stable counting sort, step by step. Its callers differ in where the buckets start."""

from collections.abc import Callable

from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.elements import U16
from xhlo.lowering.cpu.spread import groups
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.values import Scalar, Scalars

COUNTED, MOVED = 4, 12
"""Items that one step of the scalar loops takes. More would outrun the registers."""


class CountingSort:
    """Emits a counting sort of up to `capacity` items, which get places below `places`."""

    def __init__(self, kernel: Kernel, capacity: int, buckets: int, places: int) -> None:
        self.kernel, self.buckets, self.places = kernel, buckets, places
        self.zero = kernel.integer(Expr(places)).like(0)
        self._labels = kernel.alloc(capacity, U16)
        self.cursors = Records.scratch(kernel, buckets, [self.zero.element])
        """For each bucket its size after `count`, and the next free place before `move`."""

    def label(self, count: Expr, bucket_of: Callable[[Expr], Scalar]) -> None:
        """Finds all buckets ahead, in vectors, so that the scalar loops have little left to do."""
        with self.kernel.loop(count, "vector") as i:
            self.kernel.store(bucket_of(i).cast(U16), self._labels, i)

    def _bucket(self, i: Expr) -> Expr:
        return self.kernel.bound(self.kernel.load(self._labels, i), 0, self.buckets - 1)

    def _take(self, bucket: Expr) -> Scalar:
        (place,) = self.cursors[bucket]
        self.cursors[bucket] = [place + 1]
        return place

    def start_at(self, first: Callable[[Expr], Scalar]) -> None:
        with self.kernel.loop(self.buckets, "vector") as bucket:
            self.cursors[bucket] = [first(bucket)]

    def count(self, count: Expr) -> None:
        self.start_at(lambda _: self.zero)
        for group in groups(self.kernel, count, COUNTED):
            for bucket in list(map(self._bucket, group)):
                self._take(bucket)

    def size_of_first(self) -> Scalar:
        """After `count`: how many items share the first one's bucket."""
        return self.cursors[self._bucket(ZERO)][0]

    def start_in_order(self) -> None:
        """After `count`: each bucket starts where the one before it ends."""

        def start(bucket: Expr, end: Scalars) -> None:
            self.cursors[bucket] = [end[0] - self.cursors[bucket][0]]

        size = self.cursors.__getitem__
        self.kernel.scan(self.buckets, [self.zero], size, lambda a, b: [a[0] + b[0]], start)

    def move(self, count: Expr, get: Callable[[Expr], Scalars], target: Records, to: Expr) -> None:
        """Stores `get(item)` at each item's place, among the records of `target` from `to` on."""
        for group in groups(self.kernel, count, MOVED):
            buckets, records = list(map(self._bucket, group)), list(map(get, group))
            for place, record in zip(list(map(self._take, buckets)), records, strict=True):
                target[to + self.kernel.bound(place, 0, self.places - 1)] = record
