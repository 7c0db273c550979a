"""A parallel configuration: its rules, and the rank groups that it forms."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import ModelWrapValidatorHandler, ValidationError, model_validator

from sim.base.errors import InputError, quoted, unknown
from sim.base.integers import divisors
from sim.base.spec import input_error
from sim.base.types import Ints
from sim.cluster.grid import MAX_RANKS
from sim.groups import layouts
from sim.groups.orthogonal import orthogonal_groups

MAX_PARALLEL_SIZE = 10_000

KIND_ALIASES = {"ep": "exp", "tp_ep_mp": "tp_exp", "tp_ep_pp": "mp_exp", "ep_dp": "dp_modulo_exp"}
"""Current Megatron-LM's names for the expert kinds."""


class Parallel(layouts.ParallelKeys):
    """Parallel sizes in one of five layouts. The world has tp · cp · dp · pp ranks.

    Building one validates it: the first rule broken raises an `InputError` with the rule's name.
    """

    TESTED: ClassVar[tuple[str, ...]] = ("cp_algo", "ulysses_degree", "window_size")
    """The keys that choose an algorithm, which `check` lets differ from a baseline's."""

    def __init__(self, /, **config: Any) -> None:
        try:
            super().__init__(**config)
        except ValidationError as error:
            raise input_error(type(self), error) from None

    @classmethod
    def filling(cls, config: Mapping[str, Any], ranks: int) -> Self:
        """The configuration on a cluster of `ranks`, which it must match. A dp left out fills the cluster."""
        if isinstance(config, Mapping) and config.get("dp") is None:
            # The layout's own rules involve dp, so only the other sizes can be checked before it is known.
            others = Parallel(**{axis: config[axis] for axis in ("tp", "cp", "pp") if axis in config})
            if ranks % others.world_size:
                raise InputError(
                    f"tp × cp × pp = {others.tp} × {others.cp} × {others.pp} = {others.world_size:,} does "
                    f"not divide the cluster's {ranks:,} ranks; change one of them, or the cluster",
                    rule="cluster_size",
                )
            config = {**config, "dp": ranks // others.world_size}
        parallel = cls.parse(config)
        if parallel.world_size != ranks:
            raise InputError(
                f"{parallel._format_world()} ranks, but the cluster has {ranks:,}; "
                "make them agree, or leave dp out so that it fills the cluster",
                rule="cluster_size",
            )
        return parallel

    @property
    def world_size(self) -> int:
        return self.tp * self.cp * self.dp * self.pp

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of group that this configuration has, those with one rank a group included."""
        return tuple(layouts.kinds_of(self))

    def groups(self, kind: str) -> Ints:
        """All groups of a kind, one per row. Ranks ascend within a row, and rows by their first rank."""
        kinds = layouts.kinds_of(self)
        found = kinds.get(KIND_ALIASES.get(kind, kind))
        if found is None:
            raise InputError(unknown("kind of group", kind, kinds), rule="unknown_kind")
        groups = orthogonal_groups(list(found.grid), found.grid.values(), found.token)
        return groups if found.columns is None else groups.take(found.columns, axis=1)

    @model_validator(mode="wrap")
    @classmethod
    def _keys_as_text(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        # The keys become keywords of `__init__`, where a number would be a TypeError.
        return build({str(key): data[key] for key in data} if isinstance(data, Mapping) else data)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_sizes()
        self._check_experts()
        if self.layout == layouts.MINDSPEED:
            self._check_mindspeed()
        return self

    def _check_sizes(self) -> None:
        for key in ("pp", "tp", "dp", "cp", "ep", "moe_tp"):
            if not 1 <= (size := getattr(self, key)) <= MAX_PARALLEL_SIZE:
                message = f"{key} must be from 1 to {MAX_PARALLEL_SIZE:,}, got {quoted(size)}"
                raise InputError(message, rule=f"{key}_range", key=key)
        if self.cp > 1 and "cp" not in layouts.BASE_ORDER[self.layout]:
            message = f"{self.layout} has no context parallelism, got cp = {self.cp}; set cp to 1"
            raise InputError(message, rule="cp_unsupported", key="cp")
        if self.world_size > MAX_RANKS:
            message = f"{self._format_world()} ranks; lower a size so that there are at most {MAX_RANKS:,}"
            raise InputError(message, rule="world_size")

    def _check_experts(self) -> None:
        if self.layout in (layouts.MEGATRON, layouts.MEGATRON_DP_LAST):
            self._require_divisor("megatron_ep", "ep", "dp", self.dp)
        elif self.layout == layouts.MINDSPEED:
            self._require_divisor("mindspeed_ep", "ep", "cp × dp", self.cp * self.dp)
        elif self.layout == layouts.MINDIE and self.moe_tp * self.ep != self.tp * self.dp:
            raise InputError(
                f"moe_tp × ep = {self.moe_tp} × {self.ep} must equal tp × dp = {self.tp} × {self.dp}; "
                f"change moe_tp or ep (a dense model has moe_tp {self.tp * self.dp} and ep 1)",
                rule="mindie_moe",
                key="moe_tp",
            )
        elif self.layout == layouts.VLLM and self.ep > 1:
            self._require_divisor("vllm_ep_divides", "ep", "tp × dp", self.tp * self.dp)
            if self.ep % self.tp:
                raise InputError(
                    f"ep = {self.ep} must be 1 or a multiple of tp = {self.tp}; "
                    f"vLLM's own choice is tp × dp = {self.tp * self.dp}",
                    rule="vllm_ep_multiple",
                    key="ep",
                )

    def _check_mindspeed(self) -> None:
        if self.cp_algo and self.cp_algo not in layouts.CP_ALGORITHMS:
            message = unknown("algorithm", self.cp_algo, layouts.CP_ALGORITHMS)
            raise InputError(message, rule="cp_algo", key="cp_algo")
        if self.tp_2d:
            self._require_positive("nd_zero", "nd1_dim1")
            self._require_positive("nd_zero", "nd2_dim1")
            self._require_divisor("nd_divides", "nd1_dim1", "tp", self.tp)
            self._require_divisor("nd_divides", "nd2_dim1", "tp", self.tp)
        if self.uses_ulysses_degree:
            self._require_positive("ulysses_zero", "ulysses_degree")
            self._require_divisor("ulysses_divides", "ulysses_degree", "cp", self.cp)
        if self.uses_window_size:
            self._require_positive("window_zero", "window_size")
            if self.cp_algo == layouts.HYBRID_CP:
                ring = self.cp // self.ulysses_degree
                self._require_divisor("window_hybrid", "window_size", "cp / ulysses_degree", ring)
            else:
                self._require_divisor("window_ring", "window_size", "cp", self.cp)

    def _require_positive(self, rule: str, key: str) -> None:
        if (value := getattr(self, key)) < 1:
            raise InputError(f"{key} must be at least 1, got {quoted(value)}", rule=rule, key=key)

    def _require_divisor(self, rule: str, key: str, whole_name: str, whole: int) -> None:
        if whole % (value := getattr(self, key)):
            nearest = sorted(sorted(divisors(whole), key=lambda divisor: abs(divisor - value))[:8])
            raise InputError(
                f"{key} = {quoted(value)} must divide {whole_name} = {whole}; "
                f"set {key} to {' or '.join(map(str, nearest))}",
                rule=rule,
                key=key,
            )

    def _format_world(self) -> str:
        return f"tp × cp × dp × pp = {self.tp} × {self.cp} × {self.dp} × {self.pp} = {self.world_size:,}"
