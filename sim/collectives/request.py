"""Making a request, and the blocks that its data is cut into."""

from collections.abc import Sequence

import numpy as np

from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.base.integers import round_up
from sim.base.operations import EVEN_OPS, ROOTED_OPS, VECTOR_OPS
from sim.base.types import Ints
from sim.base.units import MAX_SIZE_BYTES, format_size
from sim.collectives.schedule import Request

MAX_UNEVEN_RANKS = 2048

_ALL_TO_ALL_ELEMENTS = 128
_OPS_BY_KEY = {
    "root": (*ROOTED_OPS, "scatter"),
    "rank_bytes": tuple(EVEN_OPS),
    "pairs": ("send_recv",),
    "peer_bytes": ("all_to_all",),
}


def make_request(
    op: str,
    size_bytes: int,
    element_bytes: int,
    ranks: int,
    *,
    root: int = 0,
    pairs: Sequence[Sequence[int]] | None = None,
    peer_bytes: Sequence[Sequence[int]] | None = None,
    rank_bytes: Sequence[int] | None = None,
    dtype: str = "",
) -> Request:
    """Check a collective against its group, and round its size up as hccl_test does.

    With `peer_bytes`, the size is the most that any rank sends or receives, whatever `size_bytes` says. With
    `rank_bytes` it is their sum. A barrier has no size.
    """
    for (key, ops), value in zip(
        _OPS_BY_KEY.items(), (root or None, rank_bytes, pairs, peer_bytes), strict=True
    ):
        if value is not None and op not in ops:
            raise InputError(f"{op} has no use for this key, which is for {' and '.join(ops)}", key=key)
    if not 0 <= root < ranks:
        raise InputError(f"the root is a place in the group, from 0 to {ranks - 1}, got {root}", key="root")
    if op == "barrier":
        return Request(op, 0, element_bytes, dtype=dtype)
    if op in EVEN_OPS:
        blocks = _checked_blocks(rank_bytes or (), element_bytes, ranks)
        return Request(op, sum(blocks), element_bytes, rank_bytes=blocks, dtype=dtype)
    if peer_bytes is not None:
        rows = _checked_rows(peer_bytes, element_bytes, ranks)
        received = max(map(sum, zip(*rows, strict=True))) * (ranks // len(rows))
        return Request(op, max(received, *map(sum, rows)), element_bytes, peer_bytes=rows, dtype=dtype)
    unit_bytes = element_bytes * (
        ranks if op in ("all_gather", "reduce_scatter", "all_to_all", "scatter") else 1
    )
    if op == "all_to_all" and size_bytes >= _ALL_TO_ALL_ELEMENTS * unit_bytes:
        unit_bytes *= _ALL_TO_ALL_ELEMENTS
    checked = None if pairs is None else _checked_pairs(pairs, ranks)
    return Request(op, round_up(size_bytes, unit_bytes), element_bytes, root, checked, dtype=dtype)


def largest_block_bytes(request: Request, ranks: int) -> int:
    """The greatest of `true_block_bytes`, without listing them."""
    if request.peer_bytes:
        return max(map(max, request.peer_bytes))
    if request.rank_bytes:
        return max(request.rank_bytes)
    if request.op == "send_recv":
        return request.size_bytes
    return round_up(request.size_bytes, ranks * request.element_bytes) // ranks


def true_block_bytes(request: Request, ranks: int) -> Ints:
    """The size of every block, in bytes.

    In `send_recv` a block is the data of one pair. In `all_to_all` block s·N + t goes from rank s to rank t.
    Otherwise block b belongs to rank b, and those of a vector are equal until the elements run out.
    """
    if request.peer_bytes:
        return np.broadcast_to(np.array(request.peer_bytes, dtype=np.int64), (ranks, ranks)).ravel()
    if request.rank_bytes:
        return np.array(request.rank_bytes, dtype=np.int64)
    largest_bytes = largest_block_bytes(request, ranks)
    if request.op in VECTOR_OPS:
        return np.clip(request.size_bytes - largest_bytes * np.arange(ranks), 0, largest_bytes)
    blocks = ranks * ranks if request.op == "all_to_all" else len(request.pairs or range(ranks))
    return np.full(blocks, largest_bytes)


def block_ends(request: Request, ranks: int) -> tuple[Ints, Ints]:
    """The sender and the receiver of each block of a `send_recv` or `all_to_all`."""
    if request.op == "all_to_all":
        return np.divmod(np.arange(ranks * ranks), ranks)
    if request.pairs:
        source, target = np.array(request.pairs, dtype=np.int64).T
        return source, target
    return np.arange(ranks), (np.arange(ranks) + 1) % ranks


def _checked_pairs(pairs: Sequence[Sequence[int]], ranks: int) -> tuple[tuple[int, int], ...]:
    if not pairs:
        raise InputError("expected at least one pair, such as [[0, 1]]", key="pairs")
    seen: dict[tuple[int, int], None] = {}
    for pair in pairs:
        if len(pair) != 2 or pair[0] == pair[1] or not all(0 <= end < ranks for end in pair):
            raise InputError(
                f"a pair is two different places in the group, 0 to {ranks - 1}, got {quoted(list(pair))}",
                key="pairs",
            )
        if (pair[0], pair[1]) in seen:
            raise InputError(f"the pair {list(pair)} is listed twice; keep one", key="pairs")
        seen[pair[0], pair[1]] = None
    return tuple(seen)


def _checked_blocks(sizes: Sequence[int], element_bytes: int, ranks: int) -> tuple[int, ...]:
    if len(sizes) != ranks:
        message = f"expected a size for each of the group's {ranks} ranks, got {len(sizes)}"
        raise InputError(message, key="rank_bytes")
    blocks = tuple(round_up(size, element_bytes) for size in sizes)
    if min(blocks) < max(blocks):
        refuse_past_limit(ranks, MAX_UNEVEN_RANKS, "ranks with unequal sizes", key="rank_bytes")
    if sum(blocks) > MAX_SIZE_BYTES:
        raise InputError(f"the sum is past the limit of {format_size(MAX_SIZE_BYTES)}", key="rank_bytes")
    return blocks


def _checked_rows(
    rows: Sequence[Sequence[int]], element_bytes: int, ranks: int
) -> tuple[tuple[int, ...], ...]:
    refuse_past_limit(ranks, MAX_UNEVEN_RANKS, "ranks with sizes per peer", key="peer_bytes")
    if len(rows) not in (1, ranks) or any(len(row) != ranks for row in rows):
        raise InputError(
            f"expected a size for each of the group's {ranks} ranks: one row, or a row for each sender",
            key="peer_bytes",
        )
    return tuple(tuple(round_up(size, element_bytes) for size in row) for row in rows)
