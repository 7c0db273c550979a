"""One micro-batch through some of the model, forward or backward, and the optimizer's step."""

from itertools import groupby

from sim.engine.graph import Compute
from sim.workloads.training.job import ELEMENT_BYTES, Chunk, TrainingJob
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.layer import attention, mixture
from sim.workloads.training.model import MOE_LAYERS, Unit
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


class Passes:
    """Builds the work of passes. Equal passes are one object, so that the engine times them once."""

    def __init__(self, job: TrainingJob, windows_apart: bool = True) -> None:
        self.job = job
        self._known: dict[tuple[Chunk, bool, bool], Work] = {}
        layers = {
            unit: chain(attention(job, unit, windows_apart), _mlp(job, unit))
            for unit in sorted(set(job.model.layers))
        }
        ends: dict[Unit, ForwardBackward] = {"embedding": _embedding(job), "head": _head(job)}
        if job.recipe.layer_times:
            layers, ends = _as_measured(job, job.recipe.layer_times, layers, ends)
        if job.model.prediction_units:
            ends["mtp"] = chain(ends["embedding"], _prediction_input(job), ends["head"])
        if job.recipe.recompute == "full":
            again = {
                unit: share_of(both.forward, job.recipe.recomputed_share) for unit, both in layers.items()
            }
        else:
            again = {unit: repeated_modules(job, unit) for unit in layers}
        layers = {unit: both._replace(backward=again[unit] + both.backward) for unit, both in layers.items()}
        self._units = {unit: self._with_weights(unit, both) for unit, both in (layers | ends).items()}

    def through(self, units: Chunk, backward: bool, arrives: bool) -> Work:
        """The work of one pass. `arrives` tells that it starts from another stage's message."""
        key = (units, backward, arrives)
        if key not in self._known:
            job, parts = self.job, list[Work]()
            if arrives and job.recipe.scatter_gather:
                parts = message(job, "tp", "all_gather", job.activation_bytes, "pipeline message")
            for unit, run in groupby(units[::-1] if backward else units):
                parts += repeated([self._units[unit][backward]], len(list(run)))
            self._known[key] = serial(parts)
        return self._known[key]

    def chunk(self, index: int, backward: bool) -> Work:
        chunks = self.job.chunks
        return self.through(chunks[index], backward, index != (len(chunks) - 1 if backward else 0))

    def update(self, stage: int) -> Compute:
        job, measured = self.job, self.job.recipe.layer_times
        if measured and measured.optimizer_us is not None:
            return Compute(measured.optimizer_us, "optimizer")
        units = job.stage_units(stage)
        zeroed = job.shard(units) if job.reshards else sum(job.parameters(units))
        size_bytes = job.shard(units) * _UPDATE_BYTES + zeroed * job.recipe.gradient_bytes
        return Compute(job.gpu.memory_us(size_bytes, _UPDATE_KERNELS), "optimizer")

    def _with_weights(self, unit: Unit, both: ForwardBackward) -> tuple[Work, Work]:
        """Weights that are gathered for every pass, with no overlap, are simply part of it."""
        if self.job.reshards and "dp" not in self.job.recipe.overlap:
            gathers, reductions = unit_messages(self.job, unit)
            both = ForwardBackward(gathers + both.forward, gathers + both.backward + reductions)
        return serial(both.forward), serial(both.backward)


def _mlp(job: TrainingJob, unit: Unit) -> ForwardBackward:
    kernels = Kernels(job, "mlp")
    return mixture(job) if unit in MOE_LAYERS else kernels.residual(kernels.mlp(job.model.mlp_width))


def _embedding(job: TrainingJob) -> ForwardBackward:
    def sent(op: str) -> list[Work]:
        return message(job, "tp", op, job.activation_bytes, "activations")

    lookup = Kernels(job, "embedding").elementwise(job.tokens * job.model.hidden_size, 4, 4, 3)
    if job.sequence_parallel:
        return chain(lookup, ForwardBackward(sent("reduce_scatter"), sent("all_gather")))
    return chain(lookup, ForwardBackward(sent("all_reduce"), []))


def _prediction_input(job: TrainingJob) -> ForwardBackward:
    """Multi-token prediction norms a token's state and the next token's embedding, and projects the pair."""
    kernels, width = Kernels(job, "embedding"), job.model.hidden_size
    gathered = message(job, "tp", "all_gather", job.activation_bytes, "activations")
    return chain(
        kernels.elementwise(2 * job.own_tokens * width, 2, 5, 2),
        kernels.by_column(kernels.product(job.tokens, 2 * width, width / job.tp)),
        ForwardBackward(gathered, []),
    )


def _head(job: TrainingJob) -> ForwardBackward:
    kernels, width, words = Kernels(job, "head"), job.model.hidden_size, job.model.vocab_size / job.tp
    sums = repeated(message(job, "tp", "all_reduce", 4 * job.tokens, "loss", 4), 3)
    return chain(
        kernels.elementwise(job.own_tokens * width, 2, 5),
        kernels.by_column(kernels.product(job.tokens, width, words)),
        # In 32 bits: the cast, maximum, shift, exponential, sum and division; then scaling and the cast back.
        kernels.elementwise(job.tokens * words, 38 / ELEMENT_BYTES, 14 / ELEMENT_BYTES, 8),
        ForwardBackward(sums, []),
    )


def _as_measured(
    job: TrainingJob,
    times: LayerTimes,
    layers: dict[Unit, ForwardBackward],
    ends: dict[Unit, ForwardBackward],
) -> tuple[dict[Unit, ForwardBackward], dict[Unit, ForwardBackward]]:
    """Stretch the modelled kernels to the measured times, which are those of the commonest kind of layer."""
    timer = WorkTimer()

    def compute_us(*parts: list[Work]) -> float:
        return sum(timer.parts_us(serial(part)).get("compute", 0.0) for part in parts)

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
    backward_us = 2 * times.forward_us if times.backward_us is None else times.backward_us
    layers = stretched(
        layers, times.forward_us / compute_us(usual.forward), backward_us / compute_us(usual.backward)
    )
    if times.head_us is not None:
        factor = times.head_us / compute_us(*ends["embedding"], *ends["head"])
        ends = stretched(ends, factor, factor)
    return layers, ends
