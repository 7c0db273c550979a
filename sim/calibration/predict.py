"""`sim.validate_collectives`: a cluster's predictions for benchmark points, and their errors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sim.base.errors import InputError
from sim.calibration.measurements.readings import Measurement, Point, frame_of, points_in, read_files
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS
from sim.scenario.references import References
from sim.scenario.scenario import Scenario
from sim.studies.point import measure

if TYPE_CHECKING:
    import pandas as pd


class Prediction(NamedTuple):
    time_us: float
    message: str


class Errors(NamedTuple):
    """The count, median and 90th percentile of |predicted − measured| / measured."""

    rows: int
    median: float
    p90: float

    @classmethod
    def of(cls, errors: ArrayLike) -> Errors:
        sizes = np.abs(errors)
        return cls(len(sizes), *np.quantile(sizes, [0.5, 0.9]).tolist())


def predict(cluster: Cluster, points: Iterable[Point]) -> list[Prediction]:
    """What `sim.run` gives for each point, on the cluster resized to it."""
    clusters: dict[tuple[int, int], Cluster] = {}
    known: dict[Point, Prediction] = {}
    predictions = []
    for point in points:
        if point not in known:
            scale = point.nodes, point.ranks_per_node
            if scale not in clusters:
                clusters[scale] = cluster.resized(*scale)
            collective = {"op": point.op, "size": point.size_bytes}
            row = measure(Scenario.parse({"cluster": clusters[scale], "collective": collective}))
            known[point] = Prediction(row["time_us"], row["message"])
        predictions.append(known[point])
    return predictions


ClusterSource = Cluster | Mapping[str, Any] | str | PathLike[str]


class Scale(NamedTuple):
    op: str
    nodes: int
    ranks_per_node: int


def validate_collectives(cluster: ClusterSource, table: pd.DataFrame | str | PathLike[str]) -> pd.DataFrame:
    """The table, in its order, with `predicted_us` and the `message` of each prediction.

    The cluster is resized to each row's `nodes` and `ranks_per_node`. The measured times are not read.
    """
    import pandas as pd

    if isinstance(table, str | PathLike):
        table = frame_of(read_files([Path(table)]).rows)
    predictions = pd.DataFrame(
        predict(load_cluster(cluster), points_in(table)), columns=["time_us", "message"]
    )
    return table.assign(
        predicted_us=predictions["time_us"].to_numpy(dtype=float), message=predictions["message"].to_numpy()
    )


def load_cluster(source: ClusterSource) -> Cluster:
    """From a cluster file, a preset's name, or the keys of a scenario's `cluster`."""
    if isinstance(source, str | PathLike) and str(source) in PRESETS and not Path(source).exists():
        source = {"preset": str(source)}
    references = References()
    keys = references.resolve(source, ("cluster",), Path())
    try:
        return Cluster.parse(keys)
    except InputError as error:
        for document in references.cluster_files.values():
            error.file, error.line = document.file, document.line_of((error.key or "").split("."))
        raise


def errors_by_scale(rows: Sequence[Measurement], errors: Sequence[float]) -> dict[Scale, Errors]:
    grouped = defaultdict(list)
    for (point, _, _), error in zip(rows, errors, strict=True):
        grouped[Scale(point.op, point.nodes, point.ranks_per_node)].append(error)
    return {scale: Errors.of(grouped[scale]) for scale in sorted(grouped)}
