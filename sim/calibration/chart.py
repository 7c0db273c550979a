"""Measured against predicted times, a panel for each machine and operation."""

from collections.abc import Sequence
from typing import Any

from sim.calibration.measurements.readings import Measurement

_SIZE_LABEL = (
    "datum.value >= pow(2, 30) ? datum.value / pow(2, 30) + ' GiB' : "
    "datum.value >= pow(2, 20) ? datum.value / pow(2, 20) + ' MiB' : "
    "datum.value >= 1024 ? datum.value / 1024 + ' KiB' : datum.value + ' B'"
)


def comparison_chart(rows: Sequence[Measurement], errors: Sequence[float]) -> dict[str, Any]:
    """A Vega-Lite specification. `errors` are relative, one for each row."""
    scales = sorted({(row.point.nodes, row.point.ranks_per_node) for row in rows})
    values = [
        {
            "panel": f"{row.family} {row.point.op}".strip(),
            "scale": f"{row.point.nodes} × {row.point.ranks_per_node}",
            "bytes": row.point.size_bytes,
            "measured": row.time_us,
            "predicted": row.time_us * (1 + error),
            "error": error,
        }
        for row, error in zip(rows, errors, strict=True)
    ]
    size_axis = {"values": [32**power for power in range(9)], "labelExpr": _SIZE_LABEL, "labelOverlap": True}
    shared = {
        "x": {"field": "bytes", "type": "quantitative", "title": "size"}
        | {"scale": {"type": "log", "base": 2, "nice": False}, "axis": size_axis},
        "color": {"field": "scale", "type": "nominal", "title": "nodes × ranks"}
        | {"sort": [f"{nodes} × {width}" for nodes, width in scales]},
        "tooltip": [
            {"field": "scale"},
            *(
                {"field": name, "format": ",.1f", "title": f"{name} (us)"}
                for name in ("measured", "predicted")
            ),
            {"field": "error", "format": "+.1%"},
        ],
    }

    def layer(field: str, mark: dict[str, Any]) -> dict[str, Any]:
        time = {"field": field, "type": "quantitative", "title": "time (us)", "scale": {"type": "log"}}
        return {"mark": mark, "encoding": shared | {"y": time | {"axis": {"tickCount": 4}}}}

    layers = [layer("predicted", {"type": "line", "strokeWidth": 1.5}), layer("measured", {"type": "circle"})]
    return {
        "title": {"text": "Measured (dots) and predicted (lines)"},
        "data": {"values": values},
        "facet": {"field": "panel", "type": "nominal", "title": None},
        "columns": 3,
        "spec": {"width": 270, "height": 200, "layer": layers},
        "resolve": {"scale": {"x": "independent", "y": "independent"}},
    }
