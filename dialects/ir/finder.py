"""Lets imports work in a deleted working directory.

xDSL adds a finder of `.irdl` files to Python's imports, which asks for the working directory when
a module is missing. Without one, an optional import, such as in `pickle`, would raise an `OSError`.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from xdsl.dialects import get_all_dialects
from xdsl.utils.dialect_loader import IRDLDialectFinder


class _Finder(IRDLDialectFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        try:
            return super().find_spec(fullname, path, target)
        except FileNotFoundError:
            return None


def mend_xdsl_finder() -> None:
    for position, finder in enumerate(sys.meta_path):
        if type(finder) is IRDLDialectFinder:
            sys.meta_path[position] = _Finder(get_all_dialects)
