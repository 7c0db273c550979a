"""A model's gradients in the order of the backward pass: their sizes, and when each is ready."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

from pydantic import Field

from sim.base.errors import InputError, quoted
from sim.base.spec import Number, Size, Spec, pick
from sim.base.tables import Row, read_table
from sim.base.units import MAX_SIZE_BYTES, format_size

MAX_GRADIENTS = 100_000
BUNDLED = ("resnet50", "vit_b_16", "gpt2_medium")

_BUNDLED_FOLDER = Path(__file__).parent / "profiles"


class Gradient(Spec):
    """A row of a profile that is written in the scenario itself."""

    name: str = ""
    size_bytes: Size = Field(alias="bytes")
    ready_us: Number | None = Field(None, ge=0)


@dataclass(frozen=True, slots=True)
class Profile:
    names: tuple[str, ...]
    sizes_bytes: tuple[int, ...]
    ready_us: tuple[float, ...] | None
    """From the start of the backward pass, as recorded."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.names) <= MAX_GRADIENTS:
            message = f"a profile has 1 to {MAX_GRADIENTS:,} gradients, got {len(self.names):,}"
            raise InputError(message, rule=None if self.names else "no_gradients")
        if sum(self.sizes_bytes) > MAX_SIZE_BYTES:
            raise InputError(f"the gradients add up to more than the limit of {format_size(MAX_SIZE_BYTES)}")
        times_us = self.ready_us or ()
        if len(set(times_us)) > 2 and all(earlier >= later for earlier, later in pairwise(times_us)):
            raise InputError("ready_us falls from row to row; list the gradients in backward order")

    @classmethod
    def of(cls, rows: Sequence[Gradient]) -> "Profile":
        times_us = tuple(row.ready_us for row in rows if row.ready_us is not None)
        if 0 < len(times_us) < len(rows):
            untimed = next(index for index, row in enumerate(rows) if row.ready_us is None)
            raise InputError("give ready_us for every gradient, or for none", key=str(untimed))
        return cls(tuple(row.name for row in rows), tuple(row.size_bytes for row in rows), times_us or None)

    def written(self) -> list[dict[str, object]]:
        """The profile as rows of a scenario."""
        times_us = self.ready_us or [None] * len(self.names)
        rows = zip(self.names, self.sizes_bytes, times_us, strict=True)
        return [{"name": name, "bytes": size, "ready_us": time_us} for name, size, time_us in rows]

    def times_us(self, backward_us: float | None = None) -> list[float]:
        """When each gradient, and all before it, are ready, in µs.

        `backward_us` is the time of the last. Recorded times are scaled to it, and without them it is spread
        over the gradients by their bytes.
        """
        if self.ready_us is not None:
            progress = list(accumulate(self.ready_us, max))
            if backward_us is None:
                return progress
        elif backward_us is None:
            message = "the profile has no ready_us, so give the time of the whole backward pass, like 80 ms"
            raise InputError(message, key="backward")
        else:
            progress = list(accumulate(map(float, self.sizes_bytes)))
        return [backward_us * (done / progress[-1] if progress[-1] else 1.0) for done in progress]


def find_profile(name: str, folder: Path, key: str | None = "gradients.profile") -> Profile:
    """The file of that name, or else a bundled model's profile."""
    try:
        bundled = pick("profile", Path(name).name.removesuffix(".csv"), BUNDLED)
    except InputError:
        bundled = None
    path = folder / name
    if os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it does not raise on an impossible name)
        return read_profile(path)
    if bundled and name == Path(name).stem:
        return _bundled_profile(bundled)
    hint = f"for the bundled profile write {bundled}" if bundled else f"{', '.join(BUNDLED)} are bundled"
    raise InputError(f"there is no file {quoted(str(path))}; {hint}", key=key)


@lru_cache
def _bundled_profile(name: str) -> Profile:
    return read_profile(_BUNDLED_FOLDER / f"{name}.csv")


def read_profile(path: Path) -> Profile:
    """A table with the column `bytes`, and optionally `name` and `ready_us`."""
    rows = read_table(path, ["bytes"], ["name", "ready_us"])
    if rows[-1].text("name", "").lower() in ("total", "sum"):
        raise rows[-1].error("this row is a total, not a gradient; remove it")
    is_timed = any(row.has("ready_us") for row in rows)
    try:
        return Profile(
            tuple(row.text("name", "") for row in rows),
            tuple(int(_not_negative(row, "bytes", row.integer("bytes"))) for row in rows),
            tuple(_not_negative(row, "ready_us", row.number("ready_us")) for row in rows)
            if is_timed
            else None,
        )
    except InputError as error:
        error.file = str(path)
        raise


def _not_negative(row: Row, column: str, value: float) -> float:
    if value < 0:
        raise row.error(f"expected 0 or more, got {quoted(row.text(column))}", column)
    return value
