"""Users' slicing policies."""

from dataclasses import dataclass
from typing import TypeVar

from sim.base.plugins import POLICY, Plugin, find_plugin, pick_name, register
from sim.slicing.check import checked
from sim.slicing.plan import Job, LevelsInTurn, Plan, Policy

BUILT_IN = ("hccl", "equal", "tuned")

AnyPolicy = TypeVar("AnyPolicy", bound=Policy)


@dataclass(frozen=True)
class CheckedPolicy:
    """A user's policy. Called as one, it gives only plans that have been proved right."""

    plugin: Plugin

    def __call__(self, job: Job) -> Plan:
        what = f"{job.op} of {job.block_bytes}-byte blocks on {' x '.join(map(str, job.sizes))} ranks"
        with self.plugin.working_on(what):
            plan = self.plugin.function(job)
            copy = checked(plan, job)
        is_in_turn = isinstance(plan, LevelsInTurn) and plan == job.in_turn()
        return LevelsInTurn(copy) if is_in_turn else copy


def register_policy(policy: AnyPolicy, name: str | None = None) -> AnyPolicy:
    """Make a function from `Job` to `Plan` available as `slicing: NAME`. It works as a decorator too.

    The name is the function's unless one is given. Registering a name again replaces its policy.
    """
    register(POLICY, policy, name, BUILT_IN)
    return policy


def find_policy(name: str) -> str | CheckedPolicy:
    """The name of a built-in policy, or a plug-in."""
    name = pick_name(POLICY, name, BUILT_IN)
    return name if name in BUILT_IN else CheckedPolicy(find_plugin(POLICY, name))
