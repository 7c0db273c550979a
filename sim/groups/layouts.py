"""The five layouts: for each kind of group, its grid and the axes along which its members differ."""

from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from sim.base.errors import InputError, unknown
from sim.base.spec import Spec, refuse_boolean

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

# Ranges are checked by the rules, whose order decides which fault is reported.
_Whole = Annotated[int, BeforeValidator(refuse_boolean)]


def _short_layout(name: object) -> object:
    if not isinstance(name, str) or MINDSTUDIO_NAMES.get(name, name) not in BASE_ORDER:
        raise InputError(unknown("layout", name, BASE_ORDER), rule="layout")
    return MINDSTUDIO_NAMES.get(name, name)


def _corrected_cp_algo(name: object) -> object:
    """MindStudio writes `hybird` where MindSpeed writes `hybrid`."""
    if name in ("hybird_cp_algo", "hybird_adaptive_cp_algo"):
        return str(name).replace("hybird", "hybrid")
    return "" if name is None else name


class ParallelKeys(Spec):
    """The keys of a parallel configuration. `Parallel` adds the rules that they must keep."""

    layout: Annotated[str, BeforeValidator(_short_layout)] = Field(MEGATRON, examples=list(BASE_ORDER))
    tp: _Whole = 1
    cp: _Whole = 1
    dp: _Whole = 1
    pp: _Whole = 1
    ep: _Whole = 1
    moe_tp: _Whole = 1
    cp_algo: Annotated[str, BeforeValidator(_corrected_cp_algo)] = Field("", examples=list(CP_ALGORITHMS))
    ulysses_degree: _Whole = 1
    window_size: _Whole = 1
    tp_2d: bool = False
    nd1_dim1: _Whole = 1
    nd2_dim1: _Whole = 1

    @property
    def uses_tp_2d(self) -> bool:
        return self.layout == MINDSPEED and self.tp_2d

    @property
    def uses_ulysses_degree(self) -> bool:
        hybrids = (HYBRID_CP, HYBRID_ADAPTIVE_CP)
        return self.layout == MINDSPEED and self.cp_algo in hybrids

    @property
    def uses_window_size(self) -> bool:
        rings = (RING_CP, HYBRID_CP)
        return self.layout == MINDSPEED and self.cp_algo in rings and not self.tp_2d

    @property
    def unused_keys(self) -> list[str]:
        """The keys that are set, but that this layout and algorithm have no use for."""
        used = {
            "moe_tp": self.layout == MINDIE,
            **dict.fromkeys(["cp_algo", "tp_2d"], self.layout == MINDSPEED),
            "ulysses_degree": self.uses_ulysses_degree,
            "window_size": self.uses_window_size,
            **dict.fromkeys(["nd1_dim1", "nd2_dim1"], self.uses_tp_2d),
        }
        return [key for key in self.written() if not used.get(key, True)]


class Kind(NamedTuple):
    grid: Grid
    token: tuple[str, ...]
    columns: tuple[int, ...] | None = None
    """Which members of each group take part, if not all."""


def kinds_of(config: ParallelKeys) -> dict[str, Kind]:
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


def _training_kinds(config: ParallelKeys, base: Grid) -> dict[str, Kind]:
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


def _mindspeed_kinds(config: ParallelKeys, base: Grid) -> dict[str, Kind]:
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
