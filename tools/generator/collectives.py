"""Moves that all ranks make together."""

from typing import Any

from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import Kind
from xhlo.tools.generator.folds import combiner
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import Generator, Made, move


def groups_of(g: Generator) -> tuple[int, list[list[int]]]:
    size = g.rng.choice([n for n in range(1, g.ranks + 1) if g.ranks % n == 0] + [g.ranks] * 3)
    order = g.rng.sample(range(g.ranks), g.ranks)
    return size, [order[k : k + size] for k in range(0, g.ranks, size)]


@move(1)
def collective(g: Generator, x: Tensor) -> Made:
    if g.is_fused or g.may_diverge or not g.allows(Gap.COLLECTIVES):
        return None
    (size, groups), emit = groups_of(g), g.builder.emit
    settings: dict[str, Any] = {"replica_groups": groups, "is_async": g.chance(0.4)}
    kind = g.rng.choice(["reduce", "reduce", "scatter", "gather", "exchange", "broadcast", "pairs"])
    if kind == "pairs":
        pairs = list(enumerate(g.rng.sample(range(g.ranks), g.ranks)))[g.chance(0.3) :]
        return emit(hlo.CollectivePermuteOp, x, source_target_pairs=pairs)
    if kind == "broadcast":
        return emit(hlo.CollectiveBroadcastOp, x, **settings)
    if kind in ("reduce", "scatter"):
        x, settings["regions"] = g.whole(x), [g.region(combiner(g, x.element), [x.element] * 2)]
    if kind == "reduce":
        return emit(hlo.AllReduceOp, x, **settings)
    x = x if x.shape else x.reshape(1)
    d = settings["dimension"] = g.rng.randrange(len(x.shape))

    def resized(length: int) -> list[Attribute]:
        return [tensor((*x.shape[:d], length, *x.shape[d + 1 :]), x.element)]

    if kind == "gather":
        return emit(hlo.AllGatherOp, x, types=resized(x.shape[d] * size), **settings)
    x = x[*[slice(None)] * d, : x.shape[d] // size * size]
    if kind == "exchange":
        return emit(hlo.AllToAllOp, x, **settings)
    return emit(hlo.ReduceScatterOp, x, types=resized(x.shape[d] // size), **settings)


@move(1)
def device_id(g: Generator, x: Tensor) -> Made:
    if g.is_fused or x.element.kind is Kind.COMPLEX:
        return None
    return x.maximum(g.builder.emit(hlo.ReplicaIdOp)[0].convert(x.element))
