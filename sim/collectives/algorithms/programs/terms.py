"""What a chunk holds: a set of ranks' terms, kept as an integer with a bit for each rank."""

OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "scatter")
"""The operations that a program can be proved for."""
MAX_MOVES = 1 << 22
"""The most chunks that a program may send, copy or add, over all its ranks."""


def ranks_in(terms: int) -> str:
    """The ranks, for a message."""
    ranks = [str(rank) for rank in range(terms.bit_length()) if terms >> rank & 1]
    more = f" and {len(ranks) - 8:,} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks[:8])}{more}"


def mismatch(terms: int, wanted: int) -> str:
    """How a chunk differs from the wanted one. It completes a sentence about the chunk."""
    if not wanted & (wanted - 1) and not terms & (terms - 1):
        return f"holds the data of {ranks_in(terms)}, not of {ranks_in(wanted)}"
    if lacking := wanted & ~terms:
        return f"is a wrong sum, without the data of {ranks_in(lacking)}"
    return f"has the data of {ranks_in(terms & ~wanted)} added to it"
