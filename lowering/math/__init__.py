"""Math functions and narrow floats, written out in the arithmetic that every machine has."""

import importlib
import pkgutil

# Importing a module registers its functions.
for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
