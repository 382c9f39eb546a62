"""The sizes of the host's caches, as Linux reports them."""

from functools import cache
from pathlib import Path


@cache
def host_caches(root: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> dict[str, int]:
    """The fields of a `Target` that the system tells. The others keep their defaults."""
    found: dict[str, int] = {}
    for folder in root.glob("index*"):
        try:
            level, kind, size, line = (
                (folder / name).read_text().strip()
                for name in ("level", "type", "size", "coherency_line_size")
            )
            if level in ("1", "2") and kind != "Instruction":
                found |= {f"l{level}_bytes": int(size.removesuffix("K")) << 10}
                found |= {"line_bytes": int(line)}
        except (OSError, ValueError):
            continue  # A virtual machine may leave a size out.
    return {name: value for name, value in found.items() if value > 0}
