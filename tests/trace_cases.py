"""Small traces in each format, written from a job whose step is known in closed form."""

import gzip
import json

from tests.reference import SHARED

SAMPLES = SHARED / "samples/traces"
EPOCH_US = 1_700_000_000_000_000
SIZE_BYTES = 4_000_000


def switch(ranks, bandwidth="10 GB/s"):
    level = {"name": "switch", "size": ranks, "topology": "switch", "bandwidth": bandwidth, "latency": "2 us"}
    return {"levels": [level]}


def ring_us(ranks, bytes_per_us=10_000, size_bytes=SIZE_BYTES):
    return 2 * (ranks - 1) * (2 + size_bytes / ranks / bytes_per_us)


def span(cat, name, start_us, duration_us, tid=1, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 1,
        "tid": tid,
        "ts": start_us,
        "dur": duration_us,
        "args": args,
    }


def ddp_events(rank, forward_us=(1000, 1000), transfer_us=800, steps=2, style="args", hole_us=0, group="0"):
    """A step is `forward`, an all-reduce beside 300 µs of compute, 200 µs of update and 50 of the host."""
    events, now = [], EPOCH_US

    def launch(at_us, name, start_us, duration_us, stream, **args):
        link = {"correlation": len(events) + 1}
        events.append(span("cuda_runtime", "cudaLaunchKernel", at_us, 2, **link))
        events.append(span("kernel", name, start_us, duration_us, stream, stream=stream, **link, **args))

    described = {
        "Collective name": "allreduce",
        "In msg nelems": SIZE_BYTES // 4,
        "Out msg nelems": SIZE_BYTES // 4,
        "dtype": "Float",
        "Group size": len(forward_us),
        "Process Group Name": group,
        "Process Group Ranks": str(list(range(len(forward_us)))),
    }
    shapes = (
        {"Input Dims": [[1000, SIZE_BYTES // 4000]], "Input type": ["float"]} if style == "shapes" else {}
    )
    for step in range(steps):
        ready, reduced = now + forward_us[rank], now + max(forward_us) + transfer_us
        update = max(reduced, ready + 300) + hole_us
        launch(now, "forward", now, forward_us[rank], 7)
        events.append(span("user_annotation", "nccl:all_reduce", now + 8, 6, **shapes))
        events.append(span("gpu_user_annotation", "nccl:all_reduce", ready, reduced - ready, 20))
        events.append(span("cuda_runtime", "cudaStreamWaitEvent", now + 9, 0.5, correlation=-len(events)))
        launch(
            now + 10,
            "ncclKernel_SendRecv",
            ready,
            reduced - ready,
            20,
            **described if style == "args" else {},
        )
        launch(now + 20, "backward", ready, 300, 7)
        events.append(span("cuda_runtime", "cudaStreamWaitEvent", now + 30, 1, correlation=-len(events)))
        launch(now + 40, "update", update, 200, 7)
        events.append(
            span(
                "cuda_runtime",
                "cudaDeviceSynchronize",
                now + 50,
                update + 150 - now,
                correlation=-len(events),
            )
        )
        events.append(span("user_annotation", f"ProfilerStep#{step + 3}", now, update + 250 - now))
        now = update + 250
    return events[::-1]


def write_kineto(path, events, rank=0, world=2, **top):
    text = json.dumps({"distributedInfo": {"rank": rank, "world_size": world}, **top, "traceEvents": events})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode(), 1) if path.suffix == ".gz" else text.encode())
    return path


def write_ddp(folder, forward_us=(1000, 1000), ranks=None, **options):
    """The files' names run against their ranks."""
    world = len(forward_us)
    for rank in range(world) if ranks is None else ranks:
        write_kineto(
            folder / f"worker{world - rank}.json", ddp_events(rank, forward_us, **options), rank, world
        )
    return str(folder)


def write_ascend(folder, level, forward_us=(1000, 1400), transfer_us=800):
    """A step is `forward`, an all-reduce and 200 µs of update. `level` is the file that gives the tasks."""
    name, key = "hcom_allReduce__612_0_1", "5862276093215481612"
    for rank, ready in enumerate(forward_us):
        output = folder / f"host_{9 - rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        groups = {"group_name_0": {"group_name": "default_group", "global_ranks": [0, 1]}}
        (output.parent / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": groups}))
        (output.parent / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": str(rank)}))
        end = max(forward_us) + transfer_us
        tasks = [("2", "MatMul", 0, ready), ("N/A", name, ready, end - ready), ("2", "Adam", end, 200)]
        times = {"Start Timestamp(us)": EPOCH_US + ready, "Elapse Time(ms)": (end - ready) / 1e3}
        links = {kind: {"Transit Size(MB)": SIZE_BYTES / 1e6} for kind in ("HCCS", "SDMA")}
        entry = {"Communication Time Info": times, "Communication Bandwidth Info": links}
        log = {"step5": {"p2p": {}, "collective": {f"{name}@{key}": entry, "Total Op Info": entry}}}
        (output / "communication.json").write_text(json.dumps(log))
        if level == "step_trace_time.csv":
            text = f"Step,Computing,Overlapped,Stage,Bubble\n5,{ready + 200},0,{end + 200},0\n"
        elif level == "kernel_details.csv":
            rows = [f"5,{stream},{task},{EPOCH_US + at}.125\t,{length}" for stream, task, at, length in tasks]
            text = "\r\n".join(["Step Id,Stream ID,Name,Start Time(us),Duration(us)", *rows])
        else:
            rows = {1: "Python", 2: "Ascend Hardware", 3: "HCCL"}
            events = [
                {"ph": "M", "name": "process_name", "pid": p, "args": {"name": n}} for p, n in rows.items()
            ]
            events.append(span("cpu_op", "ProfilerStep#5", f"{EPOCH_US - 5}.0", end + 300))
            events.append(span(None, "EVENT_WAIT", f"{EPOCH_US + ready}.125", end - ready, 2) | {"pid": 2})
            events.append(span(None, "Notify Wait", f"{EPOCH_US + ready}.125", 9, 4) | {"pid": 2})
            for at, (stream, task, start, length) in enumerate(tasks):
                place = {"pid": 2 if stream == "2" else 3, "tid": 2, "ts": f"{EPOCH_US + start}.125"}
                events.append(span(None, task, 0, length, count=SIZE_BYTES // 4, data_type="FP32") | place)
                flow = {"cat": "async_npu", "id": at}
                events += [
                    flow | place | {"ph": "f"},
                    flow | {"ph": "s", "tid": 1, "ts": f"{EPOCH_US + at}.125"},
                ]
            text = json.dumps(events)
        (output / level).write_text(text)
    return str(folder)


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    value = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def node(number, kind, after=(), duration_us=0, **attributes):
    fields = [
        (1, number),
        (2, f"node {number}"),
        (3, kind),
        (5, b"".join(map(_varint, after))),
        (7, duration_us),
    ]
    for name, value in attributes.items():
        fields.append((10, _field(1, name) + _field(29 if isinstance(value, str) else 9, value)))
    return b"".join(_field(*each) for each in fields if each[1])


def write_chakra(folder, nodes_by_rank):
    folder.mkdir(exist_ok=True)
    for rank, nodes in enumerate(nodes_by_rank):
        records = [_field(1, "0.0.4"), *nodes]
        (folder / f"job.{rank}.et").write_bytes(b"".join(_varint(len(each)) + each for each in records))
    return str(folder)
