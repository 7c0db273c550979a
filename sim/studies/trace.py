"""A study as a trace for Perfetto."""

from pathlib import Path

from sim.scenario.study import Study


def write_trace(study: Study, path: Path, ranks: list[int] | None = None) -> None:
    """Write Chrome trace JSON for these ranks; by default, for a few that tell the story."""
    raise NotImplementedError
