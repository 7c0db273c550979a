"""One iteration as an operation graph, listed in the order in which the framework issues it."""

from collections.abc import Sequence
from typing import NamedTuple

from sim.engine.graph import Operation, Program
from sim.groups.cohort import Cohort
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.passes import Passes
from sim.workloads.training.pipeline import Pass, Transfer, issue_order
from sim.workloads.training.placer import MessagePlacer, Stages
from sim.workloads.training.replicas import Segment, closing_messages, segments_of
from sim.workloads.training.work import Message, Work, serial

MAIN, REPLICAS = "main", "dp"


class _Placed(NamedTuple):
    """Work on its ranks."""

    cohort: Cohort
    program: Program


def pipeline_message(job: TrainingJob, pairs: tuple[tuple[int, int], ...]) -> Message:
    is_cut = job.sequence_parallel or job.tp_2d or job.recipe.scatter_gather
    size_bytes = job.activation_bytes // (job.tp if is_cut else 1)
    return Message("pp", "send_recv", size_bytes, "activations and gradients", pairs=pairs)


def sends_block(job: TrainingJob) -> bool:
    return job.recipe.virtual_stages == 1 or "pp" not in job.recipe.overlap


class Iteration:
    """An iteration's graph. Passes run on a stage's main stream, and overlapped reductions on a second.

    In 1F1B a transfer holds the main streams of both stages. Interleaved, each direction between two stages
    has a stream, and a sender waits for its transfer unless pp overlaps.
    """

    def __init__(self, job: TrainingJob, placer: MessagePlacer) -> None:
        self.job, self.placer, self.passes = job, placer, Passes(job, placer.windows_apart)
        self.operations: list[Operation] = []
        self.works: dict[Program, Work] = {}
        """What each operation's program was made from."""
        self.main: list[list[Operation]] = [[] for _ in range(job.pp)]
        """Each stage's main stream, up to its last backward pass."""
        chunks = range(len(job.chunks))
        self._segments = [segments_of(job, index) for index in chunks]
        self._whole = [
            [self._place((index % job.pp,), self.passes.chunk(index, backward)) for backward in (False, True)]
            for index in chunks
        ]
        self._awaited: list[list[Operation]] = [[] for _ in range(job.pp)]
        self._last_reduction: dict[int, Operation] = {}
        self._inputs: dict[Pass, Operation] = {}
        self._outputs: dict[Pass, Operation] = {}
        self._routes: dict[tuple[int, int, int], tuple[_Placed, str]] = {}
        self._overlaps = "dp" in job.recipe.overlap
        self._interleaves, self._sends_block = job.recipe.virtual_stages > 1, sends_block(job)
        for step in issue_order(job.pp, job.recipe.virtual_stages, job.micro_batches):
            if isinstance(step, Pass):
                self._pass(step)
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

    def _pass(self, one: Pass) -> None:
        chunk, micro_batch, backward = one
        job, stage, segments = self.job, chunk % self.job.pp, self._segments[chunk]
        name = f"{'backward' if backward else 'forward'} {micro_batch}, chunk {chunk}"
        if arrival := self._inputs.pop(one, None):
            self._awaited[stage].append(arrival)
        is_turn = segments and (job.reshards or micro_batch == (job.micro_batches - 1 if backward else 0))
        if is_turn and (backward or job.recipe.dp_mode != "all_reduce"):
            self._outputs[one] = self._in_segments(name, one, segments[::-1] if backward else segments)
        else:
            self._outputs[one] = self._on_main(name, stage, self._whole[chunk][backward])

    def _in_segments(self, name: str, one: Pass, segments: list[Segment]) -> Operation:
        """A segment's weights are asked for while the one before runs, and its gradients leave after it."""
        job, stage = self.job, one.chunk % self.job.pp
        main, overlaps = self.main[stage], self._overlaps
        arrives = one.chunk != (len(job.chunks) - 1 if one.backward else 0)

        def gather(index: int, running: int) -> list[Operation]:
            """`running` is how many of the main stream's latest operations it may overlap."""
            if index == len(segments) or not segments[index].gathers or (one.backward and not job.reshards):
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
            work = self.passes.through(segment.units, one.backward, arrives and not index)
            operation = self._on_main(
                f"{name}, part {index}" if segments[1:] else name, stage, self._place((stage,), work)
            )
            if one.backward and segment.reductions:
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
        sources, targets = transfer
        chunk, micro_batch, backward = sources[0]
        source, target = chunk % self.job.pp, targets[0].chunk % self.job.pp
        key = (source, target, len(sources))
        (cohort, program), stream = self._routes.get(key) or self._routes.setdefault(key, self._route(*key))
        name = f"send {'gradient' if backward else 'activation'} {micro_batch}, chunk {chunk}"
        if self._interleaves:
            operation = Operation(name, cohort, program, stream, (self._outputs.pop(sources[0]),))
            self._inputs[targets[0]] = operation
            if self._sends_block:
                self._awaited[source].append(operation)
        else:
            name += f", for gradient {sources[1].micro_batch}" if sources[1:] else ""
            operation = Operation(name, cohort, program)
            self.main[source].append(operation)
            self.main[target].append(operation)
        self.operations.append(operation)

    def _route(self, source: int, target: int, ways: int) -> tuple[_Placed, str]:
        pairs = ((0, 1), (1, 0)) if ways == 2 else ((0, 1),) if source < target else ((1, 0),)
        stages = (min(source, target), max(source, target))
        return self._place(stages, pipeline_message(self.job, pairs)), f"pp {source} to {target}"

    def _close(self) -> None:
        """The last reductions, the gradient's norm over all stages, and the optimizer's step."""
        job = self.job
        closing = [closing_messages(job, stage) for stage in range(job.pp)]
        for stage, (reductions, _) in enumerate(closing):
            after = self._awaited[stage] + ([last] if (last := self._last_reduction.get(stage)) else [])
            if reductions or after:
                self._add(f"finish gradients, stage {stage}", (stage,), serial(reductions), MAIN, after)
        if job.model.shares_embedding and job.pp > 1:
            element_bytes = job.recipe.gradient_bytes
            size_bytes = job.weights("embedding").dense[0] * element_bytes
            tied = Message("embd", "all_reduce", size_bytes, "tied embedding", element_bytes)
            self._add("gradients of the tied embedding", (0, job.pp - 1), tied)
        kind = "mp" if job.recipe.dp_mode == "all_reduce" else "world"
        if job.tp * job.pp > 1 or (kind == "world" and job.parallel.world_size > 1):
            self._add("gradient norm", (), Message(kind, "all_reduce", 4, "gradient norm", 4))
        for stage, (_, gathers) in enumerate(closing):
            self._add(f"optimizer, stage {stage}", (stage,), serial([self.passes.update(stage), *gathers]))
