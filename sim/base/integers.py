"""Exact arithmetic on counts."""

from math import isqrt


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def divisors(number: int) -> list[int]:
    """The number's divisors, in ascending order."""
    small = [divisor for divisor in range(1, isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})
