"""What `omnipipe validate` prints without a cluster: calibration's errors on rows that it did not see."""

from collections.abc import Mapping, Sequence
from typing import Any

from sim.base.errors import InputError
from sim.calibration.holdout import HOLD_OUTS, Trial, pooled, preset_errors, trials
from sim.calibration.measurements.readings import Measurement
from sim.cli.output import print_json, print_out, print_table
from sim.cluster.calibration import MAX_NODES

_COLUMNS = {
    "rows": "rows",
    "median": "median",
    "p90": "p90",
    "interpolation_median": "interpolation",
    "alpha_beta_median": "α-β",
    "repeat_median": "repeats",
    "small_median": "small sizes",
    "fitted_rows": "fitted rows",
    "physical_numbers": "physical",
    "residual_numbers": "residual",
}
_PRESET_COLUMNS = {"preset": "preset", "median": "from 16 MiB", "small_median": "below"}


def print_held_out(rows: Sequence[Measurement], presets: Mapping[str, str], as_json: bool) -> Trial:
    """Each table is printed as soon as it is known. The result is the trial on other sizes, pooled."""
    results: dict[str, dict[str, Trial]] = {}
    tables: dict[str, list[dict[str, Any]]] = {}
    for name, hold_out in HOLD_OUTS.items():
        results[name] = trials(rows, hold_out, presets)
        if not results["by_size"]:
            raise InputError(
                f"no run of up to {MAX_NODES} nodes has a size to hold out; add sizes, or --cluster"
            )
        if results[name]:
            tables[name] = [
                {"family": family or "-", "machine": trial.machine, **trial.summary()}
                for family, trial in results[name].items()
            ]
            if len(results[name]) > 1:
                tables[name].append({"family": "all", "machine": None, **pooled(results[name]).summary()})
            if not as_json:
                _print(hold_out.title, {"family": "machine", "machine": "taken as"} | _COLUMNS, tables[name])
    if presets:
        tables["presets"] = preset_errors(rows, presets)
    if as_json:
        print_json(tables)
        return pooled(results["by_size"])
    if presets:
        _print("Presets without calibration", {"family": "machine"} | _PRESET_COLUMNS, tables["presets"])
    if len(results["by_size"]) > 1:
        lines = [tables[name][-1] | {"test": HOLD_OUTS[name].label} for name in HOLD_OUTS if name in tables]
        _print("All machines together", {"test": "test"} | _COLUMNS, lines)
    return pooled(results["by_size"])


def _print(title: str, columns: Mapping[str, str], lines: Sequence[Mapping[str, Any]]) -> None:
    cells = [
        [f"{line[key]:.1%}" if isinstance(line[key], float) else line[key] for key in columns]
        for line in lines
    ]
    print_table(list(columns.values()), cells, title)
    print_out()
