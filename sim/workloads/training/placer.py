"""Maps each training message to its rank groups and its schedule."""

from functools import cached_property

import numpy as np

from sim.base.errors import InputError
from sim.base.types import Ints
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import named, why_not
from sim.collectives.request import make_request
from sim.collectives.schedule import Fork, Repeat, Request, Schedule, Serial, fold
from sim.engine.clocks import latest
from sim.engine.graph import Collective, Compute, Program
from sim.engine.simulate import cost_on
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement
from sim.groups.shape import Shape
from sim.workloads.training import deepep
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.work import DEEPEP, Leaf, Message, Work
from sim.workloads.workload import Setting

Stages = tuple[int, ...]
"""Where work runs: on one stage, between two, or with none named on all ranks."""

_OWN_GRID_KINDS = ("exp", "expert_tp", "tp_exp", "dp_modulo_exp_cp")


class MessagePlacer:
    """Turns work into programs. One placer serves every job of equal groups, `algorithms` and stack."""

    def __init__(self, job: TrainingJob, setting: Setting) -> None:
        self._job, self._setting = job, setting
        self._slowdown = job.recipe.calibration.messages if job.recipe.calibration else 1.0
        self._plain = Setting(setting.network, setting.groups, None)
        self._ranks = np.ascontiguousarray(job.parallel.groups("pp").T)
        self._groups: dict[str, Ints] = {}
        self._cohorts: dict[Stages, Cohort] = {}
        self._placements: dict[tuple[Stages, str], tuple[Placement, Shape]] = {}
        self._programs: dict[Stages, dict[Work, Program]] = {}
        self._schedules: dict[tuple[Request, Shape, Algorithm | None], Schedule] = {}
        self._times_us: dict[tuple[Stages, Message], float] = {}
        self.passed_over: dict[str, str] = {}
        """For the messages that the scenario's algorithm cannot run: which one ran them."""

    def cohort(self, stages: Stages) -> Cohort:
        if stages not in self._cohorts:
            cluster = self._setting.cluster
            if len(stages) == 2:
                cohort = Cohort.paired(self.cohort(stages[:1]), self.cohort(stages[1:]))
            else:
                cohort = Cohort(
                    cluster.places_of(self._ranks[stages[0]] if stages else np.arange(cluster.ranks))
                )
            self._cohorts[stages] = cohort
        return self._cohorts[stages]

    def compute_slowdown(self, stage: int) -> float:
        """How many times longer the stage's slowest rank computes than a healthy one."""
        return latest(self._setting.network.compute_slowdown_of(self.cohort((stage,))))

    def program(self, stages: Stages, work: Work) -> Program:
        """The work with a collective for each message. Work that is shared gives one shared program."""

        def leaf(part: Leaf) -> Program:
            if isinstance(part, Compute):
                return part
            sent = self._fused(stages, part) if part.op == DEEPEP else self.collective(stages, part)
            if self._slowdown == 1:
                return sent
            delay_us = (self._slowdown - 1) * self._uncalibrated_us(part, stages)
            return Serial([sent, Compute(delay_us, "calibrated delay of a message")])

        known = self._programs.setdefault(stages, {})
        return fold(work, leaf, Serial, Fork, lambda body, count: Repeat(body, count), known)

    def collective(self, stages: Stages, message: Message) -> Collective:
        placement, shape = self._placement(stages, message.kind)
        request = make_request(
            message.op, message.size_bytes, message.element_bytes, shape.ranks, pairs=message.pairs
        )
        algorithm = self._algorithm(message, request, shape)
        if (key := (request, shape, algorithm)) not in self._schedules:
            try:
                self._schedules[key] = self._plain.collective(request, placement, algorithm).schedule
            except InputError as error:
                error.message += f" (for {message.label})"
                if name := self._named_for(message):
                    error.key = f"training.algorithms.{name}"
                raise
        # A send is one step, whatever the algorithm.
        if self._setting.algorithm and not (algorithm or message.is_incidental or message.op == "send_recv"):
            self.passed_over[f"{message.kind} {message.op}"] = self._schedules[key].algorithm
        return Collective(self._schedules[key], placement, message.label)

    def alone_us(self, message: Message, stages: Stages = (0,)) -> float:
        """The message's time in µs with the links to itself, by default on the first stage."""
        return self._slowdown * self._uncalibrated_us(message, stages)

    def _uncalibrated_us(self, message: Message, stages: Stages) -> float:
        if message.op == DEEPEP:
            hops = self.hops(message)
            return max(max(self._uncalibrated_us(hop, stages), self._kernel_us(stages, hop)) for hop in hops)
        if (key := (stages, message)) not in self._times_us:
            collective = self.collective(stages, message)
            self._times_us[key] = cost_on(self._setting.network, collective.placement)(collective.schedule)
        return self._times_us[key]

    def hops(self, message: Message) -> list[Message]:
        """The collectives that carry a message. Those of DeepEP run at once."""
        return deepep.hops(self._job, message, self._node_ranks) if message.op == DEEPEP else [message]

    def _fused(self, stages: Stages, message: Message) -> Program:
        """DeepEP's hops, beside the least time that its kernels need for them."""
        hops = self.hops(message)
        kernel = Compute(max(self._kernel_us(stages, hop) for hop in hops), f"deepep {message.purpose}")
        return Fork([kernel, *(self.collective(stages, hop) for hop in hops)])

    def _kernel_us(self, stages: Stages, hop: Message) -> float:
        shape = self._placement(stages, hop.kind)[1]
        bytes_per_us = max(axis.inbound_bytes_per_s for axis in shape.spanned_axes) / 1e6
        return hop.size_bytes * (1 - 1 / shape.ranks) / (deepep.RATE_SHARE * bytes_per_us)

    @cached_property
    def _node_ranks(self) -> int:
        """How many ranks of an expert group exchange tokens inside a node."""
        job, groups = self._job, self._ranks[:, self._groups_in_stage("tp_exp")]
        together = deepep.domain_ranks(self._setting.cluster, groups.reshape(-1, groups.shape[-1]))
        if job.recipe.dispatcher != "hierarchical":
            return together
        nodes = self._setting.cluster.places_of(groups) // self._setting.cluster.ranks_per_node
        if together % job.tp or (nodes == nodes[..., :1]).all():
            message = "hierarchical needs tp inside a node and the experts on several nodes"
            raise InputError(f"{message}; change tp or ep, or use all_to_all", key="training.dispatcher")
        return job.tp

    def _algorithm(self, message: Message, request: Request, shape: Shape) -> Algorithm | None:
        """The message's own algorithm; else the scenario's, if it can run; else none, for the default."""
        own = self._job.recipe.algorithms.get(self._named_for(message))
        if own and not message.is_incidental:
            return own
        if message.purpose in ("dispatch", "combine"):  # DeepEP does not go through the collective library.
            return named("flat", levels="mesh")
        choices = (own, self._setting.algorithm)
        return next((one for one in choices if one and not why_not(one, request, shape)), None)

    def _named_for(self, message: Message) -> str:
        """The key of `algorithms` that applies, if any."""
        return next(
            (name for name in (message.kind, message.dimension) if name in self._job.recipe.algorithms), ""
        )

    def _placement(self, stages: Stages, kind: str) -> tuple[Placement, Shape]:
        if (stages, kind) not in self._placements:
            placement = self._setting.groups.place(self._rows(stages, kind))
            self._placements[stages, kind] = placement, placement.shape(self._setting.cluster)
        return self._placements[stages, kind]

    def _rows(self, stages: Stages, kind: str) -> Ints:
        job = self._job
        if not stages:
            return np.arange(self._ranks.size)[None] if kind == "world" else job.parallel.groups(kind)
        if len(stages) == 2:
            return self._ranks[list(stages)].T
        rows: Ints = self._ranks[stages[0]][self._groups_in_stage(kind)]
        return rows

    def _groups_in_stage(self, kind: str) -> Ints:
        """The groups of a kind, as places among a stage's ranks."""
        if kind not in self._groups:
            self._groups[kind] = self._ranks[0].searchsorted(self._on_first_stage(kind))
        return self._groups[kind]

    def _on_first_stage(self, kind: str) -> Ints:
        """The groups of a kind. Every stage arranges its own ranks alike."""
        job = self._job
        ranks: Ints = self._ranks[0]
        if kind == "cp_2d":
            return ranks.reshape(job.dp, job.context, job.tp_x).transpose(0, 2, 1).reshape(-1, job.context)
        if kind in ("exp_inter", "exp_intra"):
            groups = self._on_first_stage("tp_exp")
            nodes = groups.reshape(len(groups), -1, self._node_ranks)
            nodes = nodes.transpose(0, 2, 1) if kind == "exp_inter" else nodes
            return nodes.reshape(-1, nodes.shape[-1])
        if kind == "expert_tp" or (job.recipe.expert_grid and kind in _OWN_GRID_KINDS):
            grid = ranks.reshape(-1, job.ep, job.expert_tp)
            order = {"exp": (0, 2, 1), "dp_modulo_exp_cp": (1, 2, 0)}.get(kind, (0, 1, 2))
            return grid.transpose(order).reshape(-1, job.group_ranks[kind])
        groups = job.parallel.groups(kind)
        rows: Ints = groups[np.isin(groups[:, 0], ranks)]
        return rows
