"""`omnipipe calibrate` on a table of training runs."""

from contextlib import closing
from pathlib import Path

from sim.cli.output import print_err, print_out, print_table

_FEW_RUNS = 4


def is_table_of_runs(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson", ".json")


def calibrate_runs(table: Path, out: Path, force: bool) -> None:
    from sim.cli.progress import Progress
    from sim.studies.training_accuracy.calibrate import calibrate_iterations
    from sim.workloads.training.calibration import FACTORS

    with closing(Progress()) as progress:
        keys = calibrate_iterations(table, out, force=force, watcher=progress)
    print_table(["work", "time over the built-in model's"], [[name, f"{keys[name]:.2f}"] for name in FACTORS])
    record = keys["fitted_to"]
    errors = f"{record['error_before']:.1%} before, {record['mean_error']:.1%} after"
    if "left_out_error" in record:
        errors += f", and {record['left_out_error']:.1%} with each run left out of the fit"
    print_out(f"\nMean error on {record['runs']:,} run{'s' * (record['runs'] > 1)}: {errors}")
    for note in record.get("notes", []):
        print_err(f"note: {note}")
    if record["runs"] < _FEW_RUNS:
        print_err("note: so few runs tell little more than one common factor; 8 different layouts tell more")
    print_err(f"Wrote {out}")
