"""Predicting benchmark points by running them, and the error of the predictions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sim.cluster.cluster import Cluster
from sim.scenario.scenario import Scenario
from sim.studies.calibration.measurements.readings import Measurement, Point
from sim.studies.point import measure


class Prediction(NamedTuple):
    time_us: float
    message: str


class Errors(NamedTuple):
    """Of |predicted − measured| / measured."""

    rows: int
    median: float
    p90: float

    @classmethod
    def of(cls, errors: ArrayLike) -> "Errors":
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


def relative_errors(cluster: Cluster, rows: Sequence[Measurement]) -> list[float]:
    predictions = predict(cluster, (row.point for row in rows))
    return [predicted.time_us / row.time_us - 1 for predicted, row in zip(predictions, rows, strict=True)]
