"""A NumPy interpreter of `hlo`: the meaning of every op, sharing no code with the compiler."""

from importlib import import_module
from pkgutil import iter_modules

from xhlo.reference.interpreter import CustomCall, Interpreter, interpret

__all__ = ["CustomCall", "Interpreter", "interpret"]

# Importing a family of ops registers its meanings.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
