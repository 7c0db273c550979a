"""The ways to cut a count evenly."""

from math import isqrt


def divisors(number: int) -> list[int]:
    """In ascending order."""
    small = [divisor for divisor in range(1, isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})
