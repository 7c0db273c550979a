"""The JSON report of nccl-tests (`-J`)."""

from typing import Any

from sim.calibration.measurements.nccl_text import Printed, add_rows
from sim.calibration.measurements.run import CHECK_FAILED, NUMBER, PROGRAM, Device, LogRun, op_name


def read_nccl_json(line: int, report: dict[str, Any]) -> LogRun:
    """The run of a report whose keys are in lower case."""
    program = PROGRAM.search(" ".join(report.get("args", [])[:1]))
    run = LogRun(line, "nccl-tests", op_name(program[1]) if program else None)
    config = report.get("config", {})
    per_process = int(config.get("ngpus", 1)) * int(config.get("nthreads", 1))
    if devices := config.get("devices"):
        processes = {(each["hostname"], each.get("pid", at)) for at, each in enumerate(devices)}
        copies = per_process if len(processes) == len(devices) else 1  # Usually one entry a process.
        run.place(
            [
                Device(str(each.get("group")), each["hostname"], f"{each.get('device')}/{copy}")
                for each in devices
                for copy in range(min(copies, 1024))
            ]
        )
    rows = []
    for result in report["results"]:
        sides = [result[side] for side in ("out_of_place", "in_place") if result.get(side)]
        if not sides:
            run.skipped.append((line, "the result has no time"))
            continue
        time = float(sides[0]["time"]) if "time" in sides[0] else None
        algbw, busbw = float(sides[0]["alg_bw"]), float(sides[0]["bus_bw"])
        rows.append(Printed(line, int(result["size"]), time, algbw, busbw))
        if any(NUMBER.fullmatch(wrong := str(side.get("nwrong"))) and float(wrong) > 0 for side in sides):
            run.flaw = CHECK_FAILED
    add_rows(run, rows)
    if float(report.get("out_of_bounds", {}).get("count") or 0):
        run.flaw = CHECK_FAILED
    return run
