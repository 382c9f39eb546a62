"""Rounding of sizes and counts."""


def ceil_div(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def power_of_two_above(n: int) -> int:
    """The least that is not under `n`."""
    return 1 << max(n - 1, 0).bit_length()


def power_of_two_below(n: int) -> int:
    """The greatest that is not over `n`, and at least 1."""
    return 1 << max(n, 1).bit_length() - 1
