"""The custom calls that are only a way to spell ops or annotations, for both importers.

An importer describes a call as a `Call`. If `TARGETS` has a rule for it, `expand` gives the ops
that it stands for. Any other call becomes an `hlo.custom_call`, which the runtime carries out.
"""

from xhlo.frontend.custom_calls import (
    checks,
    collectives,
    functions,
    linear_algebra,
    ordering,
    placement,
    sizes,
    sparse,
)
from xhlo.frontend.custom_calls.aliases import flat_aliases
from xhlo.frontend.custom_calls.table import TARGETS, Call, Computation, expand

# Importing a family enters its rules in the table.
del checks, collectives, functions, linear_algebra, ordering, placement, sizes, sparse

__all__ = ["TARGETS", "Call", "Computation", "expand", "flat_aliases"]
