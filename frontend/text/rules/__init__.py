"""The meaning of each opcode in terms of `hlo`, one file for each family."""

from importlib import import_module
from pkgutil import iter_modules

# Importing a family enters its rules in the table.
for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
