"""Names the functions that repeated code moves to."""

from collections.abc import Iterator
from itertools import count

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo


def unused_names(module: ModuleOp, stem: str) -> Iterator[str]:
    taken = hlo.functions_of(module)
    return (name for k in count() if (name := f"{stem}_{k}") not in taken)
