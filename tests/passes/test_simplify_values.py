"""hlo-simplify keeps every bit, on short random chains of the ops that its patterns look for.

`PYTHONPATH=tests python tests/passes/test_simplify_values.py 5000` tries so many of each family.
"""

import sys
from itertools import product
from math import prod
from random import Random

import numpy as np
import pytest
from hard_values import hard_arguments, hard_values, require_same_bits

from xhlo.dialects import context
from xhlo.dialects.hlo.builder import build_module, concatenate
from xhlo.dialects.ir.verify import verify
from xhlo.extend import ELEMENTS, SimplifyPass, hlo, tensor

PRED, S32, F32 = (ELEMENTS[name] for name in ("pred", "s32", "f32"))


def check(module, seed=0):
    verify(module)
    SimplifyPass().apply(context(), after := module.clone())
    verify(after)
    require_same_bits(module, after, hard_arguments(module, seed))


ARITHMETIC = [
    *(hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp, hlo.DivideOp, hlo.RemainderOp, hlo.PowerOp),
    *(hlo.MaximumOp, hlo.MinimumOp, hlo.ClampOp, hlo.AndOp, hlo.OrOp, hlo.XorOp, hlo.NotOp),
    *(hlo.ShiftLeftOp, hlo.ShiftRightLogicalOp, hlo.ShiftRightArithmeticOp, hlo.NegateOp),
    *(hlo.AbsOp, hlo.SignOp, hlo.FloorOp, hlo.CeilOp, hlo.RoundNearestEvenOp, hlo.SqrtOp),
    *(hlo.RealOp, hlo.ImagOp, hlo.CompareOp, hlo.CompareOp, hlo.SelectOp, hlo.ConvertOp),
]
TYPES = "pred s4 u4 s8 u8 s32 s32 u32 s64 u64 bf16 f16 f32 f32 f64 c64 f8e4m3fnuz f8e8m0fnu"


def arithmetic(rng):
    """A few kinds of op on a few values, so that they meet again."""
    element, shape = ELEMENTS[rng.choice(TYPES.split())], (600,)
    kinds = [kind for kind in ARITHMETIC if element.kind in kind.ACCEPTS]
    kinds = [kind for kind in kinds if kind is not hlo.RemainderOp or element.name != "c64"]
    kinds = rng.choices(kinds, k=3)

    def main(x, y, p):
        pool, tests = [x, y], [p]

        def operand():
            if rng.random() < 0.65:
                return rng.choice(pool[-3:])
            values = hard_values(element)
            some = np.resize(rng.sample(list(values), 2), shape), rng.choice(values[:4])
            return x.builder.constant(rng.choice([*some, rng.choice(values)]), element, shape)

        for kind in rng.choices(kinds, k=8):
            if kind is hlo.CompareOp:
                direction = rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"])
                test = operand().apply(kind, operand(), direction=direction)
                tests.append(rng.choice([test, ~test]))
                new = tests[-1]
            elif kind is hlo.SelectOp:
                new = operand().where(rng.choice([*tests, ~p]), operand())
            elif kind is hlo.ConvertOp:
                new = operand().convert(ELEMENTS[rng.choice(TYPES.split())])
            else:
                count = len(kind.get_irdl_definition().operands)
                new = operand().apply(kind, *(operand() for _ in range(count - 1)))
            pool.append(new.convert(element))
        return pool[2:]

    return build_module(main, *[tensor(shape, element)] * 2, tensor(shape, PRED))


class Moves:
    """Each public method makes an array of another, with random settings."""

    def __init__(self, rng, fill, starts):
        self.rng, self.fill, self.builder, self.starts = rng, fill, fill.builder, starts

    def _some(self, count):
        return self.rng.sample(range(count), self.rng.randint(0, count))

    def _fresh(self, shape):
        values = self.rng.choices(list(hard_values(self.fill.element)), k=prod(shape))
        constant = self.builder.constant(np.reshape(values, shape), self.fill.element)
        return self.builder.emit(hlo.OptBarrierOp, constant)[0]

    def _range(self, size):
        start, stop = sorted(self.rng.sample(range(size + 1), 2)) if size else (0, 0)
        return slice(start, stop, self.rng.choice([1, 1, 1, 2, 3]))

    def _corner(self, x):
        return [self.rng.choice([*self.starts, -1, 0, 1, 9]) for _ in x.shape]

    def _window(self, x):
        return [self.rng.choice([n, min(n, 1), self.rng.randint(0, n)]) for n in x.shape]

    def slice(self, x):
        return x[tuple(self.rng.choice([self._range(n), slice(None)]) for n in x.shape)]

    def transpose(self, x):
        return x.transpose(self.rng.sample(range(len(x.shape)), len(x.shape)))

    def reverse(self, x):
        return x.reverse(self._some(len(x.shape)))

    def reshape(self, x):
        k = self.rng.randint(0, len(x.shape))
        return x.reshape(*x.shape[:k], prod(x.shape[k : k + 2]), *x.shape[k + 2 :])

    def broadcast(self, x):
        shape = [self.rng.randint(1, 3) for _ in range(len(x.shape) + self.rng.randint(0, 1))]
        dimensions = self.rng.sample(range(len(shape)), len(x.shape))
        for d, size in zip(dimensions, x.shape, strict=True):
            shape[d] = size if size != 1 else shape[d]
        return x.broadcast(tuple(shape), dimensions)

    def pad(self, x):
        edges = self.rng.choice([[0, 1, 2], [-2, -1, 0, 0], [-1, 0, 3]])
        low, high, gaps = ([self.rng.choice(e) for _ in x.shape] for e in (edges, edges, [0, 0, 1]))
        high = [max(b, -n - a) for n, a, b in zip(x.shape, low, high, strict=True)]
        return self.builder.emit(hlo.PadOp, x, self.fill, low=low, high=high, interior=gaps)[0]

    def concatenate(self, x):
        x = x if x.shape else x[None]
        d = self.rng.randrange(len(x.shape))
        cut, before = self.rng.randint(0, x.shape[d]), (slice(None),) * d
        parts = [x[*before, :cut], x[*before, cut:], x[*before, cut::2], x, self._fresh(x.shape)]
        return concatenate(self.rng.choices(parts, k=self.rng.randint(1, 4)), d)

    def dynamic_slice(self, x):
        return x.dynamic_slice(self._corner(x), self._window(x))

    def update(self, x):
        corner, window = self._corner(x), self._window(x)
        for _ in range(self.rng.randint(1, 2)):
            part = self.rng.choice([x.dynamic_slice(corner, window), self._fresh(window)])
            corner = self.rng.choice([corner, corner, self._corner(x)])
            x = x.dynamic_update_slice(part, corner)
        return self.rng.choice([x, x.dynamic_slice(corner, window)])

    def gather(self, x):
        if not (x.shape and prod(x.shape)):
            return x
        rng, sizes = self.rng, [size or 1 for size in self._window(x)]
        indexed = rng.sample(range(len(sizes)), rng.choice([1, 1, len(sizes)]))
        sizes[indexed[0]] = rng.choice([1, 1, sizes[indexed[0]]])
        batch = rng.choice([(), (1,), (2,), (2,), (3,), (2, 2), (1, 2)])
        count, first, step = prod(batch) * len(indexed), rng.randint(-1, 3), rng.randint(-2, 2)
        iota, constant = self.builder.iota(count), self.builder.constant
        indices = rng.choice(
            [
                *(iota, iota * step + first, first - iota, iota - first, iota + self.starts[0]),
                self.builder.iota(2 * count)[1::2],
                constant(first + step * np.arange(count), S32),
                constant(rng.choices(range(3), k=count), S32),
            ]
        )
        along = rng.randint(0, len(batch))
        indices = indices.reshape(*batch[:along], len(indexed), *batch[along:])
        collapsed = [d for d, size in enumerate(sizes) if size == 1 and rng.random() < 0.6]
        spanned = len(sizes) - len(collapsed)
        return self.builder.emit(
            hlo.GatherOp,
            x,
            indices.convert(ELEMENTS[rng.choice(["s32", "u8", "s2"])]),
            offset_dims=sorted(rng.sample(range(spanned + len(batch)), spanned)),
            collapsed_slice_dims=collapsed,
            start_index_map=indexed,
            index_vector_dim=along,
            slice_sizes=sizes,
        )[0]

    def scatter(self, x):
        if not (x.shape and prod(x.shape)):
            return x
        rng, window = self.rng, [size or 1 for size in self._window(x)]
        indexed = rng.sample(range(len(window)), rng.randint(1, len(window)))
        starts = self.starts[0] & 1, self.starts[1], *map(self.starts[0].like, (-1, 0, 0, 1, 2))
        indices = concatenate([rng.choice(starts)[None] for _ in indexed], 0)
        assign = self.builder.region(lambda old, new: new, [self.fill.value.type] * 2)
        return self.builder.emit(
            hlo.ScatterOp,
            *(x, indices, self._fresh(window)),
            regions=[assign],
            update_window_dims=range(len(window)),
            scatter_dims_to_operand_dims=indexed,
            index_vector_dim=0,
        )[0]

    def reduce(self, x):
        kind = self.rng.choice([hlo.AddOp, hlo.AddOp, hlo.MaximumOp, hlo.SubtractOp])
        x = self.builder.constant(3, x.element, x.shape) if self.rng.random() < 0.1 else x
        for _ in range(self.rng.randint(1, 2)):
            init = self.rng.choice([self.fill, 0, self.builder.identity(kind, x.element)])
            x = x.reduce(lambda a, b: a.apply(kind, b), init, self._some(len(x.shape)))
        return x

    def dot(self, x):
        rank, taken = len(x.shape), self._some(len(x.shape))
        cut, order = self.rng.randint(0, len(taken)), self.rng.sample(range(len(taken)), len(taken))
        y = self._fresh([*(x.shape[taken[k]] for k in order), 2])
        dims = (taken[:cut], taken[cut:]), np.split(np.argsort(order), [cut])
        sides = self.rng.sample([(x, *dims[0]), (y, *(d.tolist() for d in dims[1]))], 2)
        settings = {
            f"{side}_{role}_dims": each
            for side, (_, *lists) in zip(("lhs", "rhs"), sides, strict=True)
            for role, each in zip(("batch", "contracting"), lists, strict=True)
        }
        return self.builder.emit(hlo.DotOp, sides[0][0], sides[1][0], **settings)[0] if rank else x

    def convolve(self, x):
        if (rank := len(x.shape)) < 3:
            return x
        rng = self.rng
        lhs, rhs, result = (rng.sample(range(rank), rank) for _ in range(3))
        sizes = 2, x.shape[lhs[1]], *rng.choices([1, 2], k=rank - 2)
        kernel = self._fresh(sizes).transpose(np.argsort(rhs).tolist())
        if rng.random() < 0.5:
            low, high, gaps = (
                [rng.randint(0, 1) * (d in lhs[2:]) for d in range(rank)] for _ in "..."
            )
            (x,) = self.builder.emit(hlo.PadOp, x, x.like(0), low=low, high=high, interior=gaps)
        choices = {"low": [-1, 0, 1], "high": [0, 1], "strides": [1, 2], "window_dilations": [1, 2]}
        choices["base_dilations"] = [1, 1, 1, 2]
        return self.builder.emit(
            hlo.ConvolutionOp,
            x,
            rng.choice([kernel, kernel.reverse(self._some(rank))]),
            lhs_dims=lhs,
            rhs_dims=rhs,
            result_dims=result,
            reversed=sorted(self._some(rank - 2)),
            **{name: rng.choices(each, k=rank - 2) for name, each in choices.items()},
        )[0]


def movement(rng):
    """Sums of products are of integers, where no order of the terms is better than another."""
    element = rng.choice([S32, F32])
    names = [name for name in vars(Moves) if not name.startswith("_")]
    names = [name for name in names if element is S32 or name not in ("dot", "convolve")]
    names = rng.choices([*names, "slice", "slice", "transpose"], k=2)

    def main(x, fill, *starts):
        moves, results = Moves(rng, fill, starts), []
        for _ in range(3):
            chain = [x]
            for name in rng.choices(names, k=3) if rng.random() < 0.5 else [*names, names[0]]:
                chain.append(getattr(moves, name)(chain[-1]))
            results += [chain[-1], *rng.sample(chain, rng.random() < 0.3)]
        return results

    shape = rng.choices([1, 2, 3, 4, 5, 6] * 5 + [0], k=rng.choice([1, 2, 2, 3, 3]))
    return build_module(main, tensor(shape, element), tensor((), element), *[tensor((), S32)] * 2)


def two_converts(first, names):
    types = [ELEMENTS[name] for name in dict.fromkeys(names)]

    def main(x):
        return [y.convert(last) for y in map(x.convert, types) for last in types]

    return build_module(main, tensor([200], first))


@pytest.mark.parametrize("family", [arithmetic, movement])
def test_random_chains_keep_every_bit(family):
    for seed in range(150):
        check(family(Random(seed)), seed)


@pytest.mark.parametrize("first", ELEMENTS.values(), ids=str)
def test_two_converts_keep_every_bit(first):
    check(two_converts(first, TYPES.split()))


if __name__ == "__main__":
    for element in ELEMENTS.values():
        check(two_converts(element, ELEMENTS))
    for family, seed in product([arithmetic, movement], range(int(sys.argv[1]))):
        check(family(Random(seed)), seed)
