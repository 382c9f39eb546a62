"""The configs of the custom calls that xhlo itself carries out."""

import re
from collections.abc import Collection

from xhlo.errors import UnsupportedError

_ENTRY = re.compile(r'[{,]\s*+"?([\w.]++)"?\s*+(?:[=:]\s*+"?([^\s,}"]*+))?')


def read_config(target: str, config: str, known: Collection[str] = ()) -> dict[str, str]:
    """The entries of a flat dictionary in MLIR's syntax or in JSON. Each must be `known`.

    Both `{k = 2 : i64, order = "TOTAL"}` and `{"k": 2, "order": "TOTAL"}` give
    `{"k": "2", "order": "TOTAL"}`.
    """
    if config and not config.lstrip().startswith("{"):
        raise UnsupportedError(f"the backend_config of {target} must be a dictionary")
    entries: dict[str, str] = dict(_ENTRY.findall(config))
    if unknown := entries.keys() - known:
        raise UnsupportedError(f"{target} does not support {min(unknown)} in its backend_config")
    return entries
