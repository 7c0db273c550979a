"""The JSON trace of PyTorch's profiler (Kineto)."""

import re
from bisect import bisect_right
from collections import defaultdict
from math import prod
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from sim.traces.files import Files
from sim.traces.names import TRANSFER, directions_in, element_bytes_of, op_in
from sim.traces.trace import (
    COMMUNICATION,
    COMPUTE,
    COPY,
    NO_LAUNCH,
    UNKNOWN_OP,
    Call,
    HostSync,
    RankTrace,
    StreamWait,
    Task,
    Tasks,
)

# Until 2022 the categories were Kernel, Memcpy, Memset, Runtime and Operator.
_TASK_KINDS = {"kernel": COMPUTE} | dict.fromkeys(["gpu_memcpy", "gpu_memset", "memcpy", "memset"], COPY)
_HOST_CALLS = ("cuda_runtime", "cuda_driver", "runtime")
_HOST_RANGES = ("cpu_op", "user_annotation", "operator")
_COLLECTIVE_KERNEL = re.compile(r"(?:void )?(?:nccl|rccl|msccl)")
_RANGE_NAMES = ("nccl:", "c10d::", "record_param_comms")
_PEER = re.compile(r"\d+ ?(?:->|<-) ?(\d+)")
_STEP = "ProfilerStep#"

Thread = int | str | None
Args = dict[str, Any]


class _File(Struct, rename="camel"):
    trace_events: list[Raw] | None = None
    distributed_info: Args | None = None
    device_properties: list[Args] | None = None
    base_time_nanoseconds: int = 0


class _Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    tid: Thread = 0
    ts: float | None = None
    dur: float | None = None
    args: Raw = Raw(b"{}")


class _Link(Struct, gc=False):
    correlation: int | None = None
    stream: int | str | None = None


class _HostCall(NamedTuple):
    start_us: float
    end_us: float
    thread: Thread
    name: str


class _Ranges:
    """Host ranges of one kind, to find the one around a call."""

    def __init__(self) -> None:
        self._by_thread: dict[Thread, list[tuple[float, float, str, bytes]]] = defaultdict(list)

    def add(self, event: _Event, start_us: float, end_us: float) -> None:
        self._by_thread[event.tid].append((start_us, end_us, intern(event.name), bytes(event.args)))

    def sort(self) -> None:
        for ranges in self._by_thread.values():
            ranges.sort()

    def around(self, call: _HostCall | None) -> tuple[str, bytes]:
        """The name and the arguments of the range in which the call begins."""
        if call:
            ranges = self._by_thread[call.thread]
            at = bisect_right(ranges, call.start_us, key=lambda entry: entry[0])
            for _, end_us, name, args in reversed(ranges[max(at - 2, 0) : at]):
                if call.start_us < end_us:
                    return name, args
        return "", b"{}"


def read_kineto(path: Path, files: Files) -> RankTrace | None:
    """The rank's trace, or `None` for JSON of another kind."""
    file: _File = files.json(path, _File)
    if file.trace_events is None:
        files.forget_last()
        return None
    reader = _Reader(file.distributed_info or {})
    reader.collect(file.trace_events)
    trace = reader.finish()
    trace.origin_us += file.base_time_nanoseconds // 1000
    trace.device = next((str(each["name"]) for each in file.device_properties or () if "name" in each), None)
    return trace


class _Reader:
    def __init__(self, info: Args) -> None:
        self._info = info
        configs = info.get("pg_config") or ()
        self._groups = {str(each.get("pg_name")): each for each in configs if isinstance(each, dict)}
        self._members: dict[tuple[Any, ...], tuple[int, ...] | None] = {}
        self._origin_us: int | None = None
        self._tasks: list[tuple[Task, int | None, bytes]] = []
        self._calls: dict[int | None, _HostCall] = {}
        self._blocking: list[tuple[int | None, _HostCall]] = []
        self._exact: dict[int | None, Args] = {}
        self._ranges = {name: _Ranges() for name in _RANGE_NAMES}
        self._steps: dict[int, tuple[float, float]] = {}

    def collect(self, events: list[Raw]) -> None:
        """Keep what the replay needs. Events are decoded one by one, so that the others take no memory."""
        decode = msgspec.json.Decoder(_Event, strict=False).decode
        link_of = msgspec.json.Decoder(_Link, strict=False).decode
        while events:
            event = decode(events.pop())
            if event.ph != "X" or event.ts is None:
                continue
            category, name = (event.cat or "").lower(), event.name
            if category in _HOST_RANGES and not name.startswith((*_RANGE_NAMES, _STEP)):
                continue
            if self._origin_us is None:
                self._origin_us = int(event.ts)
            start_us, duration_us = event.ts - self._origin_us, event.dur or 0.0
            if category in _HOST_CALLS:
                call = _HostCall(start_us, start_us + duration_us, event.tid, intern(name))
                self._calls[correlation := link_of(event.args).correlation] = call
                if "Synchronize" in name or "StreamWaitEvent" in name:
                    self._blocking.append((correlation, call))
            elif category in _TASK_KINDS:
                link = link_of(event.args)
                stream = intern(str(event.tid if link.stream is None else link.stream))
                kind = COMMUNICATION if _COLLECTIVE_KERNEL.match(name) else _TASK_KINDS[category]
                task = Task(stream, start_us, duration_us, intern(name), kind)
                self._tasks.append(
                    (task, link.correlation, bytes(event.args) if kind == COMMUNICATION else b"")
                )
            elif category == "cuda_sync":
                args = msgspec.json.decode(event.args)
                self._exact[args.get("correlation")] = args
            elif category in _HOST_RANGES and name.startswith(_STEP):
                self._steps[int(name.removeprefix(_STEP))] = start_us, start_us + duration_us
            elif category in _HOST_RANGES:
                self._ranges[next(filter(name.startswith, _RANGE_NAMES))].add(
                    event, start_us, start_us + duration_us
                )

    def finish(self) -> RankTrace:
        for ranges in self._ranges.values():
            ranges.sort()
        self._calls.pop(None, None)
        tasks, syncs = [], []
        used: dict[Thread, list[tuple[float, str]]] = defaultdict(list)
        while self._tasks:
            task, correlation, args = self._tasks.pop()
            launch = self._calls.get(correlation)
            call = self._call(task.name, args, launch) if task.kind == COMMUNICATION else None
            tasks.append(Task(*task[:5], launch.start_us if launch else NO_LAUNCH, call))
            if launch and not call:
                used[launch.thread].append((launch.start_us, task.stream))
            if launch and "DtoH" in task.name and launch.end_us >= task.start_us + task.duration_us:
                syncs.append(HostSync(launch.start_us, launch.end_us, launch.name, task.stream))
        steps = sorted(self._steps.items(), key=lambda step: step[1])
        host_steps = [times_us for _, times_us in steps]
        trace = RankTrace(Tasks.in_stream_order(tasks, host_steps), syncs=syncs)
        if not steps and trace.tasks.has_launches:
            launches_us = trace.tasks.launches_us[trace.tasks.launches_us > NO_LAUNCH]
            host_steps = [(min(launches_us.min(), trace.tasks.starts_us.min()), launches_us.max())]
        trace.step_numbers, trace.host_steps = tuple(number for number, _ in steps), host_steps
        trace.rank, trace.world_size = (_whole(self._info.get(key)) for key in ("rank", "world_size"))
        trace.origin_us = self._origin_us or 0
        self._add_blocking_calls(trace, {thread: sorted(launches) for thread, launches in used.items()})
        return trace

    def _add_blocking_calls(self, trace: RankTrace, used: dict[Thread, list[tuple[float, str]]]) -> None:
        """`used` has the time and the stream of each thread's launches."""
        for correlation, call in self._blocking:
            exact = self._exact.get(correlation, {})
            stream, on_stream = (
                str(exact[key]) if exact.get(key, -1) != -1 else None for key in ("stream", "wait_on_stream")
            )
            if "StreamWaitEvent" in call.name:
                record = self._calls.get(exact.get("wait_on_cuda_event_record_corr_id"))
                if stream and on_stream and record:
                    trace.waits.append(StreamWait(call.start_us, stream, on_stream, record.start_us))
                elif not any(self._ranges[name].around(call)[0] for name in ("nccl:", "c10d::")):
                    trace.waits.append(StreamWait(call.start_us, stream))
            elif launches := used.get(call.thread) or (len(used) < 2 and next(iter(used.values()), None)):
                if "StreamSynchronize" in call.name and not stream:
                    at = bisect_right(launches, call.start_us, key=lambda launch: launch[0])
                    stream = launches[max(at - 1, 0)][1]
                trace.syncs.append(HostSync(call.start_us, call.end_us, call.name, stream or on_stream))
            elif "DeviceSynchronize" in call.name:
                trace.syncs.append(HostSync(call.start_us, call.end_us, call.name))

    def _call(self, kernel: str, own_args: bytes, launch: _HostCall | None) -> Call:
        """The collective of a kernel, from its own arguments, or else from the ranges around its launch."""
        name, shapes = self._ranges["nccl:"].around(launch)
        args = msgspec.json.decode(own_args)
        if "Collective name" not in args:
            args = msgspec.json.decode(self._ranges["record_param_comms"].around(launch)[1])
        if op_in(str(args.get("Collective name"))) != UNKNOWN_OP:
            call = self._described(args)
        elif op_in(name) != UNKNOWN_OP:
            call = _from_shapes(name, shapes, *self._ranges["c10d::"].around(launch))
        else:  # Only this one name says nothing, since some versions give it to every kernel.
            return Call(UNKNOWN_OP if "SendRecv" in kernel else op_in(kernel.partition("(")[0]))
        if call.op != TRANSFER:
            return call
        named = _PEER.search(name)
        place = _whole(named[1] if named else args.get("Dst Rank" if call.sends else "Src Rank"))
        if place is None or call.members is None:
            return call
        return call._replace(peer=call.members[place] if place < len(call.members) else place)

    def _described(self, args: Args) -> Call:
        name, element_bytes = str(args["Collective name"]), element_bytes_of(str(args.get("dtype")))
        op, ranks = op_in(name), _whole(args.get("Group size"))
        inputs, outputs = _whole(args.get("In msg nelems")), _whole(args.get("Out msg nelems"))
        elements = inputs if op == "all_to_all" or outputs is None else max(inputs or 0, outputs)
        splits = _numbers(args.get("In split size")) if op == "all_to_all" else ()
        peer_bytes = None
        if element_bytes and inputs and len(splits) == ranks and (rows := sum(splits)):
            peer_bytes = tuple(split * inputs // rows * element_bytes for split in splits)  # They count rows.
        group = args.get("Process Group Name")
        purpose = args.get("Process Group Description", self._groups.get(str(group), {}).get("pg_desc"))
        sends, receives = directions_in(name)
        return Call(
            op,
            elements * element_bytes if element_bytes and elements is not None else None,
            element_bytes or 1,
            None
            if group is None
            else f"{purpose} {group}"
            if purpose not in (None, "undefined")
            else str(group),
            self._members_of(str(group), str(args.get("Process Group Ranks")), ranks),
            ranks,
            peer_bytes=peer_bytes,
            sends=sends,
            receives=receives,
        )

    def _members_of(self, group: str, listed: str, ranks: int | None) -> tuple[int, ...] | None:
        if (key := (group, listed, ranks)) not in self._members:
            members = tuple(map(int, self._groups.get(group, {}).get("ranks") or ())) or _numbers(listed)
            if ranks and 2 < len(members) < ranks and "..." in listed:  # A long list is cut in its middle.
                evenly = range(members[0], members[-1] + 1, max(members[1] - members[0], 1))
                members = tuple(evenly) if len(evenly) == ranks and {*members} <= {*evenly} else ()
            self._members[key] = members if members and len(members) == (ranks or len(members)) else None
        return self._members[key]


def _from_shapes(name: str, shapes: bytes, outer_name: str, outer_shapes: bytes) -> Call:
    """`name` is an `nccl:` annotation, and `outer_name` the `c10d::` operation around it."""
    op, (sends, receives) = op_in(name), directions_in(name)
    call, args = Call(op, sends=sends, receives=receives), msgspec.json.decode(shapes)
    dims, types = (args.get(key) or args.get(key.capitalize()) for key in ("Input Dims", "Input type"))
    if not dims or not (element_bytes := element_bytes_of(str(types and types[0]))):
        return call
    elements, call = prod(map(int, dims[0])), call._replace(element_bytes=element_bytes)
    if op in ("all_gather", "reduce_scatter"):
        outer = (
            (msgspec.json.decode(outer_shapes).get("Input Dims") or [])[:2] if op_in(outer_name) == op else []
        )
        counts = sorted(prod(each) for each in outer if each and all(isinstance(n, int) for n in each))
        if len(counts) == 2 and counts[0] and counts[1] % counts[0] == 0:
            return call._replace(size_bytes=counts[1] * element_bytes, group_ranks=counts[1] // counts[0])
        if op == "all_gather" or "base" not in name:  # The annotation has one rank's share.
            return call._replace(size_bytes=elements * element_bytes, is_share=True)
    return call._replace(size_bytes=elements * element_bytes, is_share=op == "scatter")


def _numbers(text: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", str(text))))


def _whole(value: Any) -> int | None:
    return None if value is None or int(value) < 0 else int(value)
