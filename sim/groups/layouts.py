"""The five layouts: for each kind of group, its grid and the axes along which its members differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sim.groups.parallel import Parallel

MEGATRON = "megatron-tp-cp-ep-dp-pp"
MEGATRON_DP_LAST = "megatron-tp-cp-pp-ep-dp"
MINDSPEED, MINDIE, VLLM = "mindspeed", "mindie-llm", "vllm"

BASE_ORDER = {
    MEGATRON: ("tp", "cp", "dp", "pp"),
    MEGATRON_DP_LAST: ("tp", "cp", "pp", "dp"),
    MINDSPEED: ("tp", "cp", "dp", "pp"),
    MINDIE: ("tp", "dp", "pp"),
    VLLM: ("tp", "pp", "dp"),
}
MINDSTUDIO_NAMES = {
    "megatron-lm(tp-cp-ep-dp-pp)": MEGATRON,
    "megatron-lm(tp-cp-pp-ep-dp)": MEGATRON_DP_LAST,
    "mindspeed(tp-cp-ep-dp-pp)": MINDSPEED,
    "mindie-llm(tp-dp-ep-pp-moetp)": MINDIE,
    "vllm(tp-pp-dp-ep)": VLLM,
}

RING_CP, HYBRID_CP, HYBRID_ADAPTIVE_CP = "megatron_cp_algo", "hybrid_cp_algo", "hybrid_adaptive_cp_algo"
CP_ALGORITHMS = ("ulysses_cp_algo", RING_CP, HYBRID_CP, HYBRID_ADAPTIVE_CP, "adaptive_cp_algo")

Grid = dict[str, int]
"""Sizes by axis, the fastest-varying first."""


class Kind(NamedTuple):
    grid: Grid
    token: tuple[str, ...]
    columns: tuple[int, ...] | None = None
    """Which members of each group take part, if not all."""


def kinds_of(config: Parallel) -> dict[str, Kind]:
    """Every kind of group that a valid configuration has."""
    base = {axis: getattr(config, axis) for axis in BASE_ORDER[config.layout]}
    kinds = {axis: Kind(base, (axis,)) for axis in base}
    if config.layout == MINDIE:
        experts = {"moe_tp": config.moe_tp, "ep": config.ep, "pp": config.pp}
        return kinds | {"moe_tp": Kind(experts, ("moe_tp",)), "exp": Kind(experts, ("ep",))}
    if config.layout == VLLM:
        if config.ep > 1:
            experts = _split(base, "dp", config.ep // config.tp, "inner", "outer")
            kinds |= {"exp": Kind(experts, ("tp", "inner")), "dp_inner": Kind(experts, ("inner",))}
        return kinds
    return kinds | _training_kinds(config, base) | _mindspeed_kinds(config, base)


def _training_kinds(config: Parallel, base: Grid) -> dict[str, Kind]:
    if config.layout == MINDSPEED:
        # Experts are spread over cp and dp together, so their grid has no cp of its own.
        edp = config.cp * config.dp // config.ep
        experts = {"tp": config.tp, "cp": 1, "ep": config.ep, "edp": edp, "pp": config.pp}
    else:
        experts = _split(base, "dp", config.ep, "ep", "edp")
    return {
        **{name: Kind(base, tuple(name.split("-"))) for name in ("dp-cp", "tp-dp", "tp-cp", "tp-dp-cp")},
        "mp": Kind(base, ("tp", "pp")),
        "exp": Kind(experts, ("ep",)),
        "tp_exp": Kind(experts, ("tp", "ep")),
        "mp_exp": Kind(experts, ("tp", "ep", "pp")),
        "dp_modulo_exp": Kind(experts, ("edp",)),
        "dp_modulo_exp_cp": Kind(experts, ("edp", "cp")),
        "embd": Kind(base, ("pp",), (0, -1) if config.pp > 1 else (0,)),
        "pos_embd": Kind(base, ("pp",), (0,)),
    }


def _mindspeed_kinds(config: Parallel, base: Grid) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}

    def add_pair(grid: Grid, axis: str, size: int, inner: str, outer: str) -> Grid:
        grid = _split(grid, axis, size, inner, outer)
        kinds.update({inner: Kind(grid, (inner,)), outer: Kind(grid, (outer,))})
        return grid

    grid, ring = base, "cp"
    if config.uses_ulysses_degree:
        grid, ring = add_pair(base, "cp", config.ulysses_degree, "cp_ulysses", "cp_ring"), "cp_ring"
    if config.uses_window_size and config.cp > 1:
        add_pair(grid, ring, config.window_size, "cp_ring_intra", "cp_ring_inter")
    if config.uses_tp_2d:
        add_pair(base, "tp", config.nd1_dim1, "nd1_dim1", "nd1_dim2")
        add_pair(base, "tp", config.nd2_dim1, "nd2_dim1", "nd2_dim2")
    return kinds


def _split(grid: Grid, axis: str, inner_size: int, inner: str, outer: str) -> Grid:
    """The grid with one axis replaced by two. No rank changes its number."""
    result: Grid = {}
    for name, size in grid.items():
        result |= {inner: inner_size, outer: size // inner_size} if name == axis else {name: size}
    return result
