"""trace_view.json: the tasks with their launches, the waits between streams, and the host's."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from sys import intern
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sim.base.errors import InputError
from sim.traces.ascend.communication import Communication
from sim.traces.trace import (
    COMMUNICATION,
    COMPUTE,
    COPY,
    NO_LAUNCH,
    HostSync,
    RankTrace,
    StreamWait,
    Task,
    Tasks,
)

HCCL_KERNEL = re.compile(r"hcom_|Hccl|AivKernel|.*AicpuKernel$", re.I)
"""A kernel that does a collective's work, which its `hcom_` event already covers."""

_NO_WORK = re.compile(r"EVENT[_ ]|NOTIFY[_ ]|PROFILING_|PLACE_HOLDER|MODEL_|MEM_W|WRITE[_ ]VALUE", re.I)
_STEP = "ProfilerStep#"
_SYNC = "AscendCL@aclrtSynchronize"
_READS_A_VALUE = "aten::_local_scalar_dense"

Id = int | str


class _Event(Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: Id = 0
    tid: Id = 0
    id: Id = 0
    ts: str | float = 0.0
    dur: float = 0.0
    args: Raw = Raw(b"{}")


class Clock:
    """Reads µs since 1970, whose nanoseconds a float cannot hold, as µs since the first time that it read."""

    def __init__(self) -> None:
        self.origin_us = 0
        self._is_set = False

    def __call__(self, time: str | float) -> float:
        whole, _, fraction = (time if isinstance(time, str) else f"{time:.3f}").strip().partition(".")
        if not (whole + fraction).isdecimal():
            raise InputError(f"expected a time in µs with all its digits, got {str(time)[:40]!r}")
        if not self._is_set:
            self.origin_us, self._is_set = int(whole), True
        return int(whole) - self.origin_us + float(f"0.{fraction}")


def read_timeline(events: list[Raw], communication: Communication) -> RankTrace:
    decode, clock = msgspec.json.Decoder(_Event, strict=False).decode, Clock()
    processes: dict[Id, str] = {}
    for raw in events:
        if b"process_name" in bytes(raw):
            event = decode(raw)
            processes[event.pid] = str(_args(event).get("name"))
    if "Ascend Hardware" not in processes.values():
        raise InputError("the trace has no device task: there is no row `Ascend Hardware`")
    rows: dict[tuple[Id, Id], list[Task]] = defaultdict(list)
    launches: dict[Id, tuple[float, Id]] = {}
    flows: dict[tuple[Id, Id, float], Id] = {}
    steps: dict[int, tuple[float, float]] = {}
    blocking: list[tuple[HostSync, Id]] = []
    while events:
        event = decode(events.pop())
        process, name = processes.get(event.pid), event.name
        if event.cat == "async_npu" and event.ph == "s":
            launches[event.id] = clock(event.ts), event.tid
        elif event.cat == "async_npu":
            flows[event.pid, event.tid, clock(event.ts)] = event.id
        elif event.ph != "X":
            continue
        elif process == "Ascend Hardware":
            kind = COPY if name.upper().startswith(("MEMCPY", "MEMSET", "SDMA")) else COMPUTE
            task = Task(intern(str(event.tid)), clock(event.ts), event.dur, intern(name), kind)
            rows[event.pid, event.tid].append(task)
        elif process in ("HCCL", "Communication") and name.startswith("hcom_"):
            call = communication.call(name, clock(event.ts) + clock.origin_us, _args(event))
            task = Task(f"{call.group}", clock(event.ts), event.dur, name, COMMUNICATION, call=call)
            rows[event.pid, event.tid].append(task)
        elif name.startswith(_STEP):
            steps[int(name.removeprefix(_STEP))] = clock(event.ts), clock(event.ts) + event.dur
        elif name.startswith(_SYNC) or name == _READS_A_VALUE:
            blocking.append((HostSync(clock(event.ts), clock(event.ts) + event.dur, name), event.tid))

    tasks, waits = [], []
    used: dict[Id, list[tuple[float, str]]] = defaultdict(list)
    for row, listed in rows.items():
        if _is_inside_hccl(listed):
            continue
        for task in listed:
            if task.name.upper().startswith(("EVENT_WAIT", "EVENT WAIT")):
                waits.append(task)
            elif task.call or not (_NO_WORK.match(task.name) or HCCL_KERNEL.match(task.name)):
                launch_us, thread = launches.get(flows.get((*row, task.start_us), ""), (NO_LAUNCH, ""))
                tasks.append(task._replace(launch_us=launch_us))
                if launch_us > NO_LAUNCH and not task.call:
                    used[thread].append((launch_us, task.stream))
    ordered = sorted(steps.items(), key=lambda step: step[1])
    trace = RankTrace(
        Tasks.in_stream_order(tasks, [times for _, times in ordered]), origin_us=clock.origin_us
    )
    trace.step_numbers = tuple(number for number, _ in ordered)
    trace.waits = _stream_waits(trace.tasks, waits)
    trace.syncs = _syncs(trace.tasks, blocking, {thread: sorted(each) for thread, each in used.items()})
    return trace


def _args(event: _Event) -> dict[str, Any]:
    return msgspec.json.decode(event.args) or {}


def _is_inside_hccl(tasks: list[Task]) -> bool:
    """Whether the stream is one on which HCCL carries out its collectives."""
    names = {task.name for task in tasks if task.kind == COMPUTE}
    only_signals = all(_NO_WORK.match(name) or HCCL_KERNEL.match(name) for name in names)
    return "Notify Wait" in names or (only_signals and any(name.startswith("NOTIFY_WAIT") for name in names))


def _stream_waits(tasks: Tasks, waits: list[Task]) -> list[StreamWait]:
    """The device records a wait without its launch, so it takes that of the next task of its stream."""
    spans = dict(zip(tasks.stream_names, tasks.stream_spans(), strict=True))
    starts_us, launches_us, found = tasks.starts_us.tolist(), tasks.launches_us.tolist(), []
    for wait in waits:
        if span := spans.get(wait.stream):
            after = bisect_left(starts_us, wait.start_us, span.start, span.stop)
            if after < span.stop:
                found.append(StreamWait(launches_us[after], wait.stream))
    return found


def _syncs(
    tasks: Tasks, blocking: list[tuple[HostSync, Id]], used: dict[Id, list[tuple[float, str]]]
) -> list[HostSync]:
    """Level0 records no runtime call. There, reading a value counts if the device drained meanwhile."""
    has_runtime = any(sync.name != _READS_A_VALUE for sync, _ in blocking)
    order = tasks.launches_us.argsort()
    launches_us, ends_us = tasks.launches_us[order].tolist(), tasks.ends_us[order].tolist()
    syncs = []
    for sync, thread in blocking:
        if not (launches := used.get(thread)):
            continue
        if sync.name == _READS_A_VALUE:
            last = bisect_right(launches_us, sync.start_us) - 1
            if has_runtime or last < 0 or not sync.start_us < ends_us[last] <= sync.end_us:
                continue
        at = bisect_right(launches, sync.start_us, key=lambda launch: launch[0])
        is_of_stream = "Stream" in sync.name or sync.name == _READS_A_VALUE
        syncs.append(sync._replace(stream=launches[max(at - 1, 0)][1]) if is_of_stream else sync)
    return syncs
