"""One iteration as an operation graph, listed in the order in which the framework issues it."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from sim.engine.graph import Operation, Program
from sim.groups.cohort import Cohort
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.orders import Turn
from sim.workloads.training.passes import Passes
from sim.workloads.training.pipeline import Pass, Step, Transfer, issue_order, whole
from sim.workloads.training.placer import MessagePlacer, Stages
from sim.workloads.training.replicas import closing_messages, segments_of
from sim.workloads.training.work import Message, Work, WorkTimer, serial

MAIN, REPLICAS = "main", "dp"

_PASS_NAMES = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}


class _Placed(NamedTuple):
    """Work on its ranks."""

    cohort: Cohort
    program: Program


def pipeline_message(job: TrainingJob, pairs: tuple[tuple[int, int], ...], chunk: int = 0) -> Message:
    """What passes between a chunk and the next. After `mtp` it has the states of those layers too."""
    is_cut = job.sequence_parallel or job.tp_2d or job.recipe.scatter_gather
    states = (
        1 + sum(units.count("mtp") for units in job.chunks[: chunk + 1]) if job.model.prediction_units else 1
    )
    size_bytes = states * job.activation_bytes // (job.tp if is_cut else 1)
    return Message("pp", "send_recv", size_bytes, "activations and gradients", pairs=pairs)


def sends_block(job: TrainingJob) -> bool:
    return job.pipeline.is_plain or "pp" not in job.recipe.overlap


class Iteration:
    """An iteration's graph. Passes run on a stage's main stream, and overlapped reductions on a second.

    In plain 1F1B a transfer holds the main streams of both stages. Otherwise each direction between two
    stages has a stream, and a sender waits for its transfer unless pp overlaps.
    """

    def __init__(self, job: TrainingJob, placer: MessagePlacer, micro_batches: int | None = None) -> None:
        """With fewer `micro_batches` than the job has, the steady state is shorter."""
        self.job, self.placer, self.passes = job, placer, Passes(job, WorkTimer(placer.alone_us))
        self.pipeline = job.pipeline.with_micro_batches(micro_batches or job.micro_batches)
        self.operations: list[Operation] = []
        self.works: dict[Program, Work] = {}
        """What each operation's program was made from."""
        self.main: list[list[Operation]] = [[] for _ in range(job.pp)]
        """Each stage's main stream, up to its last backward pass."""
        self.turns: list[list[Operation]] = [[] for _ in range(job.pp)]
        """The operation that ends each turn of each stage."""
        self._segments = [segments_of(job, index) for index in range(len(job.chunks))]
        self._whole: dict[tuple[int, Turn], _Placed] = {}
        self._awaited: list[list[Operation]] = [[] for _ in range(job.pp)]
        self._last_reduction: dict[int, Operation] = {}
        self._inputs: dict[Pass, Operation] = {}
        self._outputs: dict[Pass, Operation] = {}
        self._routes: dict[tuple[int, int, int, int], tuple[_Placed, str]] = {}
        self._overlaps = "dp" in job.recipe.overlap
        self._is_plain, self._sends_block = job.pipeline.is_plain, sends_block(job)
        for step in issue_order(self.pipeline):
            if isinstance(step, Step):
                self._step(step)
            else:
                self._transfer(step)
        self._close()

    def _place(self, stages: Stages, work: Work) -> _Placed:
        program = self.placer.program(stages, work)
        self.works[program] = work
        return _Placed(self.placer.cohort(stages), program)

    def _add(
        self, name: str, stages: Stages, work: Work, stream: str = MAIN, after: Sequence[Operation] = ()
    ) -> Operation:
        self.operations.append(Operation(name, *self._place(stages, work), stream, after))
        return self.operations[-1]

    def _on_main(self, name: str, stage: int, placed: _Placed) -> Operation:
        awaited = self._awaited[stage]
        operation = Operation(name, placed.cohort, placed.program, MAIN, tuple(awaited))
        awaited.clear()
        self.operations.append(operation)
        self.main[stage].append(operation)
        return operation

    def _step(self, step: Step) -> None:
        stage, turn, passes = step
        name = " with ".join(
            [f"{_PASS_NAMES[kind]} {number}, chunk {chunk}" for chunk, number, kind in passes]
        )
        for one in passes:
            if arrival := self._inputs.pop(whole(one), None):
                self._awaited[stage].append(arrival)
        if self._moves_weights(passes[0]):
            operation = self._in_segments(name, stage, passes[0])
        else:
            if (stage, turn) not in self._whole:
                self._whole[stage, turn] = self._place((stage,), self.passes.turn(stage, turn))
            operation = self._on_main(name, stage, self._whole[stage, turn])
        for one in passes:
            self._outputs[whole(one)] = operation
        self.turns[stage].append(operation)

    def _moves_weights(self, one: Pass) -> bool:
        """Whether the pass waits for its weights or sends its gradients. No order pairs such a pass."""
        job, pipeline = self.job, self.pipeline
        if not self._segments[one.chunk] or one.kind == "I":
            return False
        if one.kind == "F":
            return job.reshards or (one.micro_batch < pipeline.copies and job.recipe.dp_mode != "all_reduce")
        return job.reshards or one.micro_batch >= pipeline.sizes.micro_batches - pipeline.copies

    def _in_segments(self, name: str, stage: int, one: Pass) -> Operation:
        """A segment's weights are asked for while the one before runs, and its gradients leave after it."""
        job, backward = self.job, one.kind != "F"
        segments = self._segments[one.chunk][:: -1 if backward else 1]
        main, overlaps = self.main[stage], self._overlaps
        arrives = self.passes.arrives(one.chunk, one.kind)

        def gather(index: int, running: int) -> list[Operation]:
            """`running` is how many of the main stream's latest operations it may overlap."""
            if index == len(segments) or not segments[index].gathers or (backward and not job.reshards):
                return []
            work = serial(segments[index].gathers)
            if not overlaps:
                self._on_main(f"weights for {name}", stage, self._place((stage,), work))
                return []
            # Weights that are dropped after use have room for only one segment ahead.
            after = [main[-1 - running]] if job.reshards and len(main) > running else []
            return [self._add(f"weights for {name}", (stage,), work, REPLICAS, after)]

        gathered = gather(0, 1)
        for index, segment in enumerate(segments):
            self._awaited[stage] += gathered
            gathered = gather(index + 1, 0) if overlaps else []
            work = self.passes.through(segment.units, one.kind, arrives and not index)
            operation = self._on_main(
                f"{name}, part {index}" if segments[1:] else name, stage, self._place((stage,), work)
            )
            if backward and segment.reductions:
                self._reduce(f"gradients of {name}", stage, serial(segment.reductions), operation)
            if not overlaps:
                gather(index + 1, 0)
        return operation

    def _reduce(self, name: str, stage: int, work: Work, producer: Operation) -> None:
        if not self._overlaps:
            self._on_main(name, stage, self._place((stage,), work))
        else:
            self._last_reduction[stage] = self._add(name, (stage,), work, REPLICAS, [producer])

    def _transfer(self, transfer: Transfer) -> None:
        source, target, outputs, inputs = transfer
        chunk, micro_batch, kind = outputs[0]
        key = (source, target, len(outputs), chunk - (kind != "F"))
        (cohort, program), stream = self._routes.get(key) or self._routes.setdefault(key, self._route(*key))
        name = f"send {'activation' if kind == 'F' else 'gradient'} {micro_batch}, chunk {chunk}"
        if self._is_plain:
            name += f", for gradient {outputs[1].micro_batch}" if outputs[1:] else ""
            operation = Operation(name, cohort, program)
            self.main[source].append(operation)
            self.main[target].append(operation)
        else:
            operation = Operation(name, cohort, program, stream, (self._outputs.pop(outputs[0]),))
            self._inputs[inputs[0]] = operation
            if self._sends_block:
                self._awaited[source].append(operation)
        self.operations.append(operation)

    def _route(self, source: int, target: int, ways: int, chunk: int) -> tuple[_Placed, str]:
        pairs = ((0, 1), (1, 0)) if ways == 2 else ((0, 1),) if source < target else ((1, 0),)
        stages = (min(source, target), max(source, target))
        return self._place(stages, pipeline_message(self.job, pairs, chunk)), f"pp {source} to {target}"

    def _close(self) -> None:
        """The last reductions, the gradient's norm over all stages, and the optimizer's step."""
        job = self.job
        closing = [closing_messages(job, stage) for stage in range(job.pp)]
        for stage, (reductions, _) in enumerate(closing):
            after = self._awaited[stage] + ([last] if (last := self._last_reduction.get(stage)) else [])
            if reductions or after:
                self._add(f"finish gradients, stage {stage}", (stage,), serial(reductions), MAIN, after)
        element_bytes = job.recipe.gradient_bytes
        for stage in range(job.pp // 2 if self.pipeline.copies > 1 else 0):
            size_bytes = ceil(job.shard(job.stage_units(stage))) * element_bytes
            summed = Message("mirror", "all_reduce", size_bytes, "gradients of both copies", element_bytes)
            self._add(f"gradients of both copies, stage {stage}", (stage, job.pp - 1 - stage), summed)
        for stage in job.embedding_copies:
            size_bytes = job.weights("embedding").dense[0] * element_bytes
            tied = Message("embd", "all_reduce", size_bytes, "tied embedding", element_bytes)
            self._add("gradients of the tied embedding", (0, stage), tied)
        kind = "mp" if job.recipe.dp_mode == "all_reduce" else "world"
        if job.tp * job.pp > 1 or (kind == "world" and job.parallel.world_size > 1):
            self._add("gradient norm", (), Message(kind, "all_reduce", 4, "gradient norm", 4))
        for stage, (_, gathers) in enumerate(closing):
            self._add(f"optimizer, stage {stage}", (stage,), serial([self.passes.update(stage), *gathers]))
