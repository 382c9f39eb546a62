"""The meaning of each op in terms of `hlo`, one file for each family."""

from xhlo.frontend.stablehlo.rules import (
    chlo,
    collectives,
    custom_calls,
    dynamic,
    elementwise,
    folds,
    movement,
    numerics,
    products,
    structure,
)
from xhlo.frontend.stablehlo.rules.requests import obeying_requests

# Importing a family enters its rules in the table.
del chlo, collectives, custom_calls, dynamic, elementwise, folds, movement, numerics, products
del structure

__all__ = ["obeying_requests"]
