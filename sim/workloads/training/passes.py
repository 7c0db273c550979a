"""One micro-batch through some of the model, forward or backward, and the optimizer's step."""

from collections import Counter
from copy import copy
from itertools import groupby
from typing import Any

from sim.engine.graph import Compute
from sim.workloads.training.chunks import Chunk
from sim.workloads.training.experts import mixture
from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.kernels import Kernels, Product
from sim.workloads.training.layer import attention
from sim.workloads.training.model import LAYERS, MOE_LAYERS, Unit
from sim.workloads.training.orders import Turn
from sim.workloads.training.pairs import paired_layers
from sim.workloads.training.recipe import LayerTimes
from sim.workloads.training.recompute import repeated_modules
from sim.workloads.training.replicas import unit_messages
from sim.workloads.training.work import (
    ForwardBackward,
    Work,
    WorkTimer,
    chain,
    message,
    repeated,
    scaled,
    serial,
    share_of,
)

_UPDATE_BYTES = 46
"""For each parameter: the gradient's norm 4 and clipping 8, Adam 28, and the copy to 16 bits 6."""
_UPDATE_KERNELS = 50
_HOST_SHARPNESS = 3
"""The host runs ahead of the device, so a layer takes a smooth maximum of their times: this norm of them."""
_FSDP_COPIES = (2, 5)
"""Passes over a layer's weights: out of the gathered buffer, and going backward also into the reduced one."""


class _InputGradientKernels(Kernels):
    """Kernels whose backward pass leaves out the weights' gradients."""

    def product(self, *sizes: Any, **more: Any) -> Product:
        return super().product(*sizes, **more)._replace(weight_gradient_us=0.0)


class Passes:
    """Builds the work of passes. Equal passes are one object, so that the engine times them once."""

    def __init__(self, job: TrainingJob, timer: WorkTimer | None = None) -> None:
        """`timer` tells how long DeepEP's messages take from the compute beside them."""
        self.job, self._timer = job, timer or WorkTimer()
        self._known: dict[tuple[object, ...], Work] = {}
        self._slowdowns: dict[Unit, float] = {}
        whole = self._units(Kernels)
        self._parts = {
            "F": {unit: both.forward for unit, both in whole.items()},
            "B": {unit: both.backward for unit, both in whole.items()},
        }
        if job.pipeline.schedule != "1f1b":
            inputs = self._parts["I"] = {
                u: both.backward for u, both in self._units(_InputGradientKernels).items()
            }
            left_us = {
                unit: _compute_us(both.backward) - _compute_us(inputs[unit]) for unit, both in whole.items()
            }
            self._parts["W"] = {u: [Compute(max(us, 0.0), "weight gradients")] for u, us in left_us.items()}

    def interleaved_as(self, job: TrainingJob, timer: WorkTimer) -> "Passes":
        """The passes of a job that differs only in its virtual stages, or in the order of its ranks."""
        if job.pairs_passes or self.job.pairs_passes:
            return Passes(job, timer)
        other = copy(self)
        other.job = job
        return other

    def turn(self, stage: int, turn: Turn) -> Work:
        """The work of one of a stage's turns."""
        chunks = self.job.pipeline.chunks_of(stage)
        if len(turn) == 1:
            return self.chunk(chunks[turn[0][1]], turn[0][0])
        forward, backward = (chunks[own] for _, own in turn)
        key = (self.chunk(forward, "F"), self.chunk(backward, "B"))
        if key not in self._known:
            self._known[key] = serial(self._paired(forward, backward) if self.job.pairs_passes else key)
        return self._known[key]

    def chunk(self, index: int, kind: str) -> Work:
        gathers = self.job.recipe.scatter_gather and self.arrives(index, kind)
        return self.through(self.job.chunks[index], kind, gathers)

    def arrives(self, index: int, kind: str) -> bool:
        """Whether a pass through the chunk starts from another stage's message."""
        pipeline, source = self.job.pipeline, index - 1 if kind == "F" else index + 1
        return (
            kind != "W"
            and 0 <= source < pipeline.chunks
            and pipeline.stage_of(source) != pipeline.stage_of(index)
        )

    def through(self, units: Chunk, kind: str, arrives: bool) -> Work:
        """The work of one pass of a kind: F, B, I or W."""
        key = (units, kind, arrives and self.job.recipe.scatter_gather)
        if key not in self._known:
            parts = self._arrival(arrives)
            for unit, run in groupby(units if kind == "F" else units[::-1]):
                parts += repeated([self._unit(unit, kind)], len(list(run)))
            self._known[key] = serial(parts)
        return self._known[key]

    def _arrival(self, arrives: bool) -> list[Work]:
        job, gathers = self.job, arrives and self.job.recipe.scatter_gather
        return message(job, "tp", "all_gather", gathers * job.activation_bytes, "pipeline message")

    def _unit(self, unit: Unit, kind: str) -> Work:
        if (unit, kind) not in self._known:
            self._known[unit, kind] = serial(self._parts[kind][unit])
        return self._known[unit, kind]

    def _paired(self, forward: int, backward: int) -> list[Work]:
        """The forward chunk's first layer runs with the backward chunk's last, and so on."""
        ahead, back = self.job.chunks[forward], self.job.chunks[backward][::-1]
        layers = list(zip(*([u for u in units if u in LAYERS] for units in (ahead, back)), strict=False))
        parts: list[Work] = []
        for (one, other), run in groupby(layers):
            if (key := ("pair", one, other)) not in self._known:
                both = paired_layers(self._parts["F"][one], self._parts["B"][other], self._timer)
                self._known[key] = serial(both)
            parts += repeated([self._known[key]], len(list(run)))
        for side, (units, kind) in enumerate(((ahead, "F"), (back, "B"))):
            for unit, count in (Counter(units) - Counter(pair[side] for pair in layers)).items():
                parts += repeated([self._unit(unit, kind)], count)
        return parts

    def _units(self, kind: type[Kernels]) -> dict[Unit, ForwardBackward]:
        job, times = self.job, self.job.recipe.layer_times
        layers = {
            unit: chain(attention(job, unit, kind), _mlp(job, unit, kind))
            for unit in sorted(set(job.model.layers))
        }
        ends: dict[Unit, ForwardBackward] = {"embedding": _embedding(job), "head": _head(job, kind)}
        if times:
            backward_us = times.whole_backward_us if kind is Kernels else times.input_gradient_us
            layers, ends = _as_measured(job, times, backward_us, layers, ends)
        else:
            layers = {unit: self._as_launched(unit, both) for unit, both in layers.items()}
        if job.model.prediction_units:
            ends["mtp"] = chain(ends["embedding"], _prediction_input(job, kind))
            ends["head"] = ForwardBackward(
                *(repeated(way, 1 + job.model.num_nextn_predict_layers) for way in ends["head"])
            )
        if job.recipe.recompute == "full":
            again = {
                unit: share_of(both.forward, job.recipe.recomputed_share) for unit, both in layers.items()
            }
        else:
            again = {unit: repeated_modules(job, unit) for unit in layers}
        layers = {unit: both._replace(backward=again[unit] + both.backward) for unit, both in layers.items()}
        return {unit: self._with_weights(unit, both) for unit, both in (layers | ends).items()}

    def _as_launched(self, unit: Unit, both: ForwardBackward) -> ForwardBackward:
        """A layer's kernels, slowed by the host that launches them and by the slowest of many ranks."""
        job, gpu = self.job, self.job.running_gpu
        if unit not in self._slowdowns:  # The whole backward pass is built first, and sets it for its parts.
            host_us = gpu.experts_launch_us if unit in MOE_LAYERS else gpu.layer_launch_us
            waits = (1 + (host_us / _compute_us(*both)) ** _HOST_SHARPNESS) ** (1 / _HOST_SHARPNESS)
            self._slowdowns[unit] = waits * gpu.scale_slowdown(job.parallel.world_size)
        return ForwardBackward(*([scaled(work, self._slowdowns[unit]) for work in way] for way in both))

    def update(self, stage: int) -> Compute:
        job, measured = self.job, self.job.recipe.layer_times
        if measured and measured.optimizer_us is not None:
            return Compute(measured.optimizer_us, "optimizer")
        units = job.stage_units(stage)
        zeroed = job.shard(units) if job.reshards else sum(job.parameters(units))
        size_bytes = job.shard(units) * _UPDATE_BYTES + zeroed * job.recipe.gradient_bytes
        return Compute(job.running_gpu.memory_us(size_bytes, _UPDATE_KERNELS), "optimizer")

    def _with_weights(self, unit: Unit, both: ForwardBackward) -> ForwardBackward:
        """FSDP's copies. Weights that are gathered for every pass, with no overlap, are part of it too."""
        job = self.job
        if job.reshards and job.recipe.habits.is_torch_fsdp and not job.recipe.layer_times:
            both = chain(
                Kernels(job, "weights").elementwise(sum(job.parameters((unit,))), *_FSDP_COPIES), both
            )
        if self.job.reshards and "dp" not in self.job.recipe.overlap:
            gathers, reductions = unit_messages(self.job, unit)
            both = ForwardBackward(gathers + both.forward, gathers + both.backward + reductions)
        return both


def _compute_us(*parts: list[Work]) -> float:
    return sum(WorkTimer().parts_us(serial(part)).get("compute", 0.0) for part in parts)


def _mlp(job: TrainingJob, unit: Unit, kind: type[Kernels]) -> ForwardBackward:
    kernels = kind(job, "mlp")
    return mixture(job, kind) if unit in MOE_LAYERS else kernels.residual(kernels.mlp(job.model.mlp_width))


def _embedding(job: TrainingJob) -> ForwardBackward:
    def sent(op: str) -> list[Work]:
        return message(job, "tp", op, job.activation_bytes, "activations")

    lookup = Kernels(job, "embedding").elementwise(job.tokens * job.model.hidden_size, 4, 4, 3)
    if job.sequence_parallel:
        return chain(lookup, ForwardBackward(sent("reduce_scatter"), sent("all_gather")))
    return chain(lookup, ForwardBackward(sent("all_reduce"), []))


def _prediction_input(job: TrainingJob, kind: type[Kernels]) -> ForwardBackward:
    """Multi-token prediction norms a token's state and the next token's embedding, and projects the pair."""
    kernels, width = kind(job, "embedding"), job.model.hidden_size
    gathered = message(job, "tp", "all_gather", job.activation_bytes, "activations")
    return chain(
        kernels.elementwise(2 * job.own_tokens * width, 2, 5, 2),
        kernels.by_column(kernels.product(job.tokens, 2 * width, width / job.tp)),
        ForwardBackward(gathered, []),
    )


def _head(job: TrainingJob, kind: type[Kernels]) -> ForwardBackward:
    kernels, width, words = kind(job, "head"), job.model.hidden_size, job.model.vocab_size / job.tp
    sums = repeated(message(job, "tp", "all_reduce", 4 * job.tokens, "loss", 4), 3)
    if "loss" in job.unfused:
        # In 32 bits: the cast, maximum, shift, exponential, sum and division; then scaling and the cast back.
        logits = job.tokens * words * (job.tp if job.recipe.habits.gathers_logits else 1)
        loss = kernels.elementwise(logits, 38 / ELEMENT_BYTES, 14 / ELEMENT_BYTES, 8)
    else:
        loss = kernels.elementwise(job.tokens * words, 2, 2)
    return chain(
        kernels.norm(job.own_tokens * width),
        kernels.by_column(kernels.product(job.tokens, width, words)),
        loss,
        ForwardBackward(sums, []),
    )


def _as_measured(
    job: TrainingJob,
    times: LayerTimes,
    backward_us: float,
    layers: dict[Unit, ForwardBackward],
    ends: dict[Unit, ForwardBackward],
) -> tuple[dict[Unit, ForwardBackward], dict[Unit, ForwardBackward]]:
    """Stretch the modelled kernels to the measured times, which are those of the commonest kind of layer."""

    def stretched(
        units: dict[Unit, ForwardBackward], forward: float, backward: float
    ) -> dict[Unit, ForwardBackward]:
        return {
            unit: ForwardBackward(
                [scaled(w, forward) for w in both.forward], [scaled(w, backward) for w in both.backward]
            )
            for unit, both in units.items()
        }

    usual = layers[max(layers, key=job.model.layers.count)]
    layers = stretched(
        layers, times.forward_us / _compute_us(usual.forward), backward_us / _compute_us(usual.backward)
    )
    if times.head_us is not None:
        factor = times.head_us / _compute_us(*ends["embedding"], *_head(job, Kernels))
        ends = stretched(ends, factor, factor)
    return layers, ends
