"""Simulate collective communication on multi-level AI clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sim.base.errors import InputError, VerificationError
from sim.base.version import __version__

# Loaded on first use, so that a command pays only for the libraries that it needs.
_HOMES: dict[str, str] = {
    "Job": "sim.slicing.plan",
    "NamedGroups": "sim.groups.named",
    "Overlap": "sim.slicing.plan",
    "Parallel": "sim.groups.parallel",
    "Piece": "sim.slicing.plan",
    "Program": "sim.collectives.algorithms.programs.program",
    "SplitStrategies": "sim.workloads.gradients.hccl",
    "assert_no_regression": "sim.testing",
    "bench": "sim.studies.bench",
    "budget": "sim.studies.answers",
    "calibrate": "sim.calibration.fit",
    "calibrate_iterations": "sim.studies.training_accuracy.calibrate",
    "check": "sim.studies.check",
    "compare": "sim.results.compare",
    "crossover": "sim.studies.tune.crossover",
    "describe_groups": "sim.studies.answers",
    "estimate_sub_streams": "sim.budgets.streams",
    "estimate_tasks": "sim.budgets.tasks",
    "estimate_workspace": "sim.budgets.workspace",
    "load_plugin": "sim.base.plugins",
    "orthogonal_groups": "sim.groups.orthogonal",
    "plan": "sim.studies.answers",
    "plan_ahc": "sim.slicing.ahc",
    "plan_loops": "sim.slicing.api",
    "plan_omnipipe": "sim.slicing.api",
    "plan_scatter": "sim.slicing.api",
    "read_measurements": "sim.calibration.measurements.readings",
    "register_algorithm": "sim.collectives.algorithms.programs.plugin",
    "register_policy": "sim.slicing.plugins",
    "report": "sim.studies.report.compose",
    "run": "sim.studies.run",
    "select_hccl": "sim.collectives.algorithms.hccl.selection",
    "select_nccl": "sim.collectives.algorithms.nccl.selector",
    "split_gradients": "sim.workloads.gradients.hccl",
    "tune": "sim.studies.tune.frame",
    "validate_collectives": "sim.calibration.predict",
    "validate_iterations": "sim.studies.training_accuracy.validate",
    "verify": "sim.studies.verify",
}

if TYPE_CHECKING:
    from sim.base.plugins import load_plugin
    from sim.budgets.streams import estimate_sub_streams
    from sim.budgets.tasks import estimate_tasks
    from sim.budgets.workspace import estimate_workspace
    from sim.calibration.fit import calibrate
    from sim.calibration.measurements.readings import read_measurements
    from sim.calibration.predict import validate_collectives
    from sim.collectives.algorithms.hccl.selection import select_hccl
    from sim.collectives.algorithms.nccl.selector import select_nccl
    from sim.collectives.algorithms.programs.plugin import register_algorithm
    from sim.collectives.algorithms.programs.program import Program
    from sim.groups.named import NamedGroups
    from sim.groups.orthogonal import orthogonal_groups
    from sim.groups.parallel import Parallel
    from sim.results.compare import compare
    from sim.slicing.ahc import plan_ahc
    from sim.slicing.api import plan_loops, plan_omnipipe, plan_scatter
    from sim.slicing.plan import Job, Overlap, Piece
    from sim.slicing.plugins import register_policy
    from sim.studies.answers import budget, describe_groups, plan
    from sim.studies.bench import bench
    from sim.studies.check import check
    from sim.studies.report.compose import report
    from sim.studies.run import run
    from sim.studies.training_accuracy.calibrate import calibrate_iterations
    from sim.studies.training_accuracy.validate import validate_iterations
    from sim.studies.tune.crossover import crossover
    from sim.studies.tune.frame import tune
    from sim.studies.verify import verify
    from sim.testing import assert_no_regression
    from sim.workloads.gradients.hccl import SplitStrategies, split_gradients

__all__ = [
    "InputError",
    "Job",
    "NamedGroups",
    "Overlap",
    "Parallel",
    "Piece",
    "Program",
    "SplitStrategies",
    "VerificationError",
    "__version__",
    "assert_no_regression",
    "bench",
    "budget",
    "calibrate",
    "calibrate_iterations",
    "check",
    "compare",
    "crossover",
    "describe_groups",
    "estimate_sub_streams",
    "estimate_tasks",
    "estimate_workspace",
    "load_plugin",
    "orthogonal_groups",
    "plan",
    "plan_ahc",
    "plan_loops",
    "plan_omnipipe",
    "plan_scatter",
    "read_measurements",
    "register_algorithm",
    "register_policy",
    "report",
    "run",
    "select_hccl",
    "select_nccl",
    "split_gradients",
    "tune",
    "validate_collectives",
    "validate_iterations",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
