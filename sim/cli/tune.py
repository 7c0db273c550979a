"""`omnipipe tune`."""

from importlib import import_module

from sim.base.errors import InputError
from sim.cli.options import AsJson, Jobs, Plugins, ScenarioFile, Settings, open_study

TUNABLE = ("collective", "gradients", "training")
"""Each has a module `sim.cli.tune_<workload>` with `show(study, jobs, as_json)`."""


def tune(
    scenario: ScenarioFile,
    settings: Settings = None,
    jobs: Jobs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Find the best algorithm for a collective, split for gradients, or layout for training."""
    study = open_study(scenario, settings, plugins)
    if study.workload_key not in TUNABLE:
        message = f"only {', '.join(TUNABLE)} can be tuned; here, try `algorithm: best`"
        raise study.located(InputError(message, key=study.workload_key))
    import_module(f"sim.cli.tune_{study.workload_key}").show(study, jobs, as_json)
