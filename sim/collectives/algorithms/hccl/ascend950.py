"""What HCCL runs on the Ascend 950: its selector's choice, as one of our algorithms."""

from math import prod

from sim.base.errors import InputError
from sim.base.operations import EVEN_OPS, REDUCING_OPS, VECTOR_OPS
from sim.base.units import MIB
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import omnipipe
from sim.collectives.algorithms.executors.levels import HcclLevels, hccl_levels
from sim.collectives.algorithms.hccl.selection import Selection, select_hccl
from sim.collectives.build import build_schedule, named, why_not
from sim.collectives.hccl_algo import ExecutorSetting, executor_setting
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape

_DTYPES = {1: "int8", 2: "bf16", 4: "fp32", 8: "int64"}
"""The type that stands for a request that gives only the size of its elements."""


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    levels, messages = hccl_levels(shape), []
    choice = _select(algorithm, request, levels, device)
    asked = executor_setting(algorithm.hccl_algo, request.op) if algorithm.hccl_algo else None
    if asked:
        wanted = _as_asked(asked, choice, algorithm, levels)
        if reason := _why_not(wanted, algorithm, request, shape, levels):
            messages.append(
                f"HCCL_ALGO's {asked.executor} cannot run this {request.op}, so HCCL chooses: {reason}"
            )
        else:
            choice = wanted
    elif algorithm.hccl_algo:
        messages.append(
            f"HCCL_ALGO has no effect on this {request.op} on the 950, so HCCL chooses for itself"
        )
    if choice.executor == "none":
        raise InputError(
            f"HCCL cannot run this {request.op} ({choice.rule}); name another algorithm, "
            "such as hierarchical, or set `cluster.machine`",
            key="algorithm",
        )
    if choice.engine != algorithm.engine and algorithm.engine != "aicpu":
        messages.append(
            f"{algorithm.engine} does not take this {request.op}, so HCCL runs it on {choice.engine}"
        )
    if "nhr_cpu_reduce" in choice.templates:
        messages.append("HCCL adds this type on the AI CPU, whose rate is unknown; the device's is assumed")
    chosen = _algorithm(choice, algorithm, request, levels)
    if choice.executor == "omnipipe":
        schedule = omnipipe.build_on_levels(chosen, request, shape, levels.spans, device, cost)
    else:
        schedule = build_schedule(chosen, request, shape, device, cost)
    schedule.algorithm = f"{choice.executor} ({', '.join(choice.templates)}) [{choice.rule}]"
    line = _line(chosen, choice, algorithm, request, shape, levels)
    if choice.rule.endswith("HCCL_ALGO") and choice.executor == "sequence":
        messages.append(f"HCCL_ALGO takes the levels in turn, as {line} does")
        schedule.algorithm = "hierarchical"
    else:
        is_plain = all(word in line for word in (choice.executor, *choice.templates))
        schedule.winner = f"{line} # {choice.rule if is_plain else schedule.algorithm}"
    schedule.choice = {"machine": levels.machine, "sizes": list(levels.sizes), **choice._asdict()}
    schedule.message = "; ".join(messages)
    return schedule


def _line(
    chosen: Algorithm, choice: Selection, asked: Algorithm, request: Request, shape: Shape, levels: HcclLevels
) -> str:
    """The choice as a value of `algorithm`, with HCCL's name for `flat`."""
    if choice.executor == "omnipipe" and not omnipipe.sees_levels(chosen, request, shape, levels.spans):
        return str(asked)  # Only `hccl` joins several of the cluster's levels into one of OmniPipe's.
    return str(chosen).replace("name: flat", "name: sole")


def _select(algorithm: Algorithm, request: Request, levels: HcclLevels, device: Device) -> Selection:
    op, ranks, machine = request.op, prod(levels.sizes), levels.machine
    dtype = request.dtype or _DTYPES[request.element_bytes]
    if op in EVEN_OPS:
        refused = op in REDUCING_OPS and (request.size_bytes >= 32 * MIB or dtype in ("int8", "int64"))
        on_ccu = algorithm.engine.startswith("ccu") and len(levels.sizes) == 1 and machine != "clos"
        if op in REDUCING_OPS and dtype in ("fp64", "uint64"):
            return Selection("none", "none", [], f"aicpu on {machine}: a sum of {dtype}")
        engine = "ccu_sched" if on_ccu and not refused else "aicpu"
        return Selection(engine, "sole", ["mesh"], f"{engine} on {machine}: always")
    if op == "barrier" and machine.endswith("host_nic"):
        templates = ["mesh", *["nhr"] * (len(levels.sizes) - 2), "host_nhr"]
        return Selection("dpu", "sequence", templates, f"dpu on {machine}: always")
    if op in ("barrier", "send_recv"):
        return Selection(
            "aicpu", "sole", ["nhr" if op == "barrier" else "mesh"], f"aicpu on {machine}: always"
        )
    return select_hccl(
        op,
        machine,
        levels.sizes,
        request.size_bytes if op in VECTOR_OPS else largest_block_bytes(request, ranks),
        dtype,
        symmetric_memory=algorithm.symmetric_memory,
        requested_engine=algorithm.engine,
        buffer_bytes=device.buffer_bytes or 400 * MIB,
    )


def _as_asked(asked: ExecutorSetting, own: Selection, algorithm: Algorithm, levels: HcclLevels) -> Selection:
    """The last template that is named also serves the levels further out."""
    count = {"sole": 1, "parallel": 2, "concurrent": 2}.get(asked.executor, len(levels.sizes))
    templates = [*asked.templates, *asked.templates[-1:] * count][:count]
    engine = algorithm.engine if own.engine == "none" else own.engine
    return Selection(engine, asked.executor, templates, f"{engine} on {levels.machine}: HCCL_ALGO")


def _why_not(
    choice: Selection, algorithm: Algorithm, request: Request, shape: Shape, levels: HcclLevels
) -> str | None:
    if choice.executor == "sole" and request.op == "all_to_all" and choice.templates != ["mesh"]:
        return "the 950 runs it by mesh"
    chosen = _algorithm(choice, algorithm, request, levels)
    reason = why_not(
        named("omnipipe", slicing="tuned") if chosen.name == "omnipipe" else chosen, request, shape
    )
    return reason and reason.split(";")[0]


def _algorithm(choice: Selection, asked: Algorithm, request: Request, levels: HcclLevels) -> Algorithm:
    """Our algorithm for the choice. OmniPipe's `levels` are HCCL's, and not the cluster's."""
    name, machine, templates = choice.executor, levels.machine, tuple(choice.templates)
    symmetric = asked.symmetric_memory and request.op == "all_gather" and name == "sole"
    if name != "omnipipe":
        if name == "sequence" and len(templates) != len(levels.sizes):  # The mesh's switch takes NHR.
            templates = (templates[0], "nhr", templates[-1])
        if name == "sequence":
            templates = tuple(t for t, size in zip(templates, levels.sizes, strict=True) if size > 1) or (
                "mesh",
            )
        elif name == "parallel" and len(levels.sizes) == 1:
            name, templates = "sole", templates[:1]
        if name == "concurrent" and not levels.has_detour:
            name, templates = "sole", templates[:1]
        return named(name, levels=templates, engine=choice.engine, symmetric_memory=symmetric)
    on_ccu, on_ubx = choice.engine.startswith("ccu"), machine.startswith("ubx")
    table = {"ccu_sched": "ccu", "ccu_ms": "ccu-ms"}.get(choice.engine, "ubx" if on_ubx else "hccl")
    if machine == "pcie":
        table = "pcie-8" if prod(levels.sizes) <= 8 else "pcie-16"
    return named(
        name,
        levels=templates[: len(levels.sizes)],
        engine=choice.engine,
        symmetric_memory=asked.symmetric_memory
        and (machine == "ubx" or (on_ubx and request.op in REDUCING_OPS)),
        planning_bandwidth=table,
        alignment=128 if on_ccu else 512,
        max_steps=2 if machine == "ubx_host_nic" else None,
    )
