"""The keys of `replay`, and what it tells of the trace's limits."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, PlainSerializer, PlainValidator

from sim.base.errors import InputError, quoted
from sim.base.garbage import rare_collections
from sim.base.spec import Number, Spec, one_of
from sim.base.types import Ints
from sim.workloads.replay.source import TraceSource, find_trace
from sim.workloads.workload import Lowered, Setting

if TYPE_CHECKING:
    from sim.workloads.replay.lowering import Choices, ReplayGraph


class Replay(Spec):
    COLUMNS: ClassVar[dict[str, type]] = {
        **dict.fromkeys(["measured_us", "compute_us", "exposed_comm_us", "unexplained_us"], float),
        "collectives": int,
    }
    TABLES: ClassVar[tuple[str, ...]] = ("collectives", "groups")
    TESTED: ClassVar[tuple[str, ...]] = ("times", "transfer_scale", "trace.files")

    trace: Annotated[
        TraceSource,
        PlainValidator(lambda names: find_trace(names, Path()), json_schema_input_type=str | list[str]),
        PlainSerializer(lambda source: source.written()),
    ]
    times: Annotated[str, one_of("kind of times", ("simulated", "measured"))] | None = None
    transfer_scale: Number = Field(1.0, ge=0, le=1e6)

    def stand_in_cluster(self) -> dict[str, Any]:
        """For a scenario without a cluster: the job's ranks, on links that measured times never use."""
        if self.times == "simulated":
            raise InputError(
                "simulated times need a cluster; add one, or write `measured`", key="replay.times"
            )
        size = self.trace.trace.world_size
        return {"levels": [{"name": "traced", "size": size, "topology": "switch", "bandwidth": "1 GB/s"}]}

    @rare_collections()
    def graph(self, setting: Setting, choices: "Choices | None" = None) -> "ReplayGraph":
        from sim.workloads.replay.lowering import ReplayGraph

        trace, is_measured = self.trace.trace, self.times == "measured"
        if not is_measured and self.transfer_scale != 1:
            message = "this scales measured times; add `times: measured`, or change the cluster's bandwidth"
            raise InputError(message, key="replay.transfer_scale")
        if is_measured and any(kind.slowdown is not None for kind in setting.network.fabric.kinds):
            raise InputError(
                "measured times use no link; slow links need a cluster and simulated times", key="faults"
            )
        if (
            is_measured
            and trace.is_graph
            and trace.collectives
            and not any(c.transfer_us for c in trace.collectives)
        ):
            raise InputError(
                "the trace has no measured transfer times; simulate them on a cluster", key="replay.times"
            )
        graph = ReplayGraph(trace, setting, self.transfer_scale if is_measured else None, choices or {})
        with_data = [each for each in trace.collectives if each.call.op != "barrier"]
        if graph.unsized and len(graph.unsized) >= len(with_data):
            raise InputError(
                "no collective of the trace has a size, so none can be simulated; record it again with "
                "record_shapes=True (on Ascend, at Level1), or write `times: measured`",
                key="replay.times",
            )
        return graph

    def groups(self, setting: Setting) -> dict[str, Ints]:
        """The trace's groups by name, with a row of ranks for each."""
        from sim.workloads.replay.ranks import Ranks

        return Ranks(self.trace.trace, setting, self.times != "measured").groups()

    def lower(self, setting: Setting) -> Lowered:
        from sim.workloads.replay.figures import columns_of, tables_of

        graph = self.graph(setting)
        message = "; ".join(_notes(graph))
        return Lowered(
            graph.operations,
            lambda timeline: columns_of(graph, timeline) | {"message": message},
            partial(tables_of, graph),
        )


def _notes(graph: "ReplayGraph") -> list[str]:
    trace, notes = graph.trace, list(graph.trace.notes)
    if any(map(trace.lacks_ranks_of, trace.collectives)) and (
        graph.unsized or any(c.transfer_us for c in trace.collectives)
    ):
        world = (
            trace.world_size
            if trace.knows_world or trace.world_size > len(trace.ranks)
            else "an unknown number of"
        )
        cause = f"ranks are missing ({len(trace.ranks)} of {world} ranks traced)"
        cause = "some transfers name no peer" if trace.knows_world and len(trace.ranks) == world else cause
        notes.append(f"{cause}, so waiting and transfer cannot be separated")
    if graph.unsized:
        notes.append(
            f"{len(graph.unsized)} of {len(trace.collectives)} collectives have no size, no peer or an "
            "operation that is not simulated, and keep their measured time"
        )
    if (algorithm := graph.setting.algorithm) and graph.default_ops:
        notes.append(f"where {algorithm.name} cannot run {', '.join(graph.default_ops)}, the default is used")
    if graph.is_simulated:
        for label, members in list(trace.assumed_groups.items())[:5]:
            ranks = f"ranks {quoted(list(members))}" if members else "all ranks"
            notes.append(f"the members of {quoted(label)} are not recorded, and are taken to be {ranks}")
    elif graph.setting.algorithm or graph.setting.cluster.ranks > trace.world_size:
        notes.append("measured times depend neither on the algorithm nor on the cluster")
    if not trace.is_graph and not all(own.tasks.has_launches for own in trace.ranks.values()):
        notes.append("launches are not recorded, so the host's time counts as unexplained")
    return notes
