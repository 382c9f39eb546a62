"""Names that differ from one another, and that stay the same when the text is read and printed."""

import re

_NUMBERING = re.compile(r"\.\d+$")


class Names:
    """Those of one scope."""

    def __init__(self, *reserved: str) -> None:
        self._taken, self._numbers = set(reserved), dict[str, int]()

    def take(self, wish: str) -> str:
        """`wish` if it is free, and else its stem with the first number that is."""
        name, stem = wish, _NUMBERING.sub("", wish) if wish in self._taken else ""
        while name in self._taken:
            number = self._numbers[stem] = self._numbers.get(stem, 0) + 1
            name = f"{stem}.{number}"
        self._taken.add(name)
        return name
