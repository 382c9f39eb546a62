"""The dialects and passes that other packages register with xDSL, and xDSL's own."""

from functools import cache
from typing import TYPE_CHECKING

from xhlo.errors import UnsupportedError

if TYPE_CHECKING:
    from xdsl.universe import Universe


@cache
def multiverse() -> "Universe":
    """It imports each of those packages, so it is asked only for names that are not ours."""
    from xdsl.universe import Universe

    try:
        return Universe.get_multiverse()
    except Exception as error:
        message = f"an entry point of the group xdsl.universe cannot be loaded: {error!r}"
        raise UnsupportedError(message) from error


def is_users_dialect(name: str) -> bool:
    from xdsl.universe import XDSL_UNIVERSE

    return name not in XDSL_UNIVERSE.all_dialects and name in multiverse().all_dialects
