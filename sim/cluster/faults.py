"""Slow links, slow ranks, late ranks and jitter."""

from math import prod

import numpy as np
from pydantic import Field

from sim.base.errors import InputError, within
from sim.base.spec import Index, Share, Some, Spec, Time
from sim.base.types import Floats, Ints
from sim.cluster.cluster import Cluster


class SlowLink(Spec):
    """All the links of these ranks on a level (by default, on every level), both ways."""

    ranks: Some[Index] = Field(min_length=1)
    level: str | None = None
    factor: Share = Field(ge=1e-9, le=1)


class SlowRanks(Spec):
    """Ranks whose compute runs at `factor` of its speed."""

    ranks: Some[Index] = Field(min_length=1)
    factor: Share = Field(ge=1e-9, le=1)


class LateRanks(Spec):
    ranks: Some[Index] = Field(min_length=1)
    delay_us: Time = Field(alias="delay")


class Faults(Spec):
    slow_links: Some[SlowLink] = ()
    slow_ranks: Some[SlowRanks] = ()
    late_ranks: Some[LateRanks] = ()
    bandwidth_jitter: Share = Field(0.0, lt=1)
    seed: Index = 0

    def of_links(self) -> "Faults | None":
        """The faults of links alone, if any. Points that differ only in the others share their routes."""
        if not (self.slow_links or self.bandwidth_jitter):
            return None
        return self.model_copy(update={"slow_ranks": (), "late_ranks": ()})

    def slowdowns(self, cluster: Cluster) -> list[Floats | None]:
        """Per level, how many times slower each place's links are. Factors on one link multiply."""
        places = prod(cluster.sizes)
        factors: list[Floats | None] = [None] * len(cluster.levels)
        if self.bandwidth_jitter:
            draws = np.random.default_rng(self.seed).random((len(factors), places))
            factors = list(1 - self.bandwidth_jitter * draws)
        for index, link in enumerate(self.slow_links):
            key = f"faults.slow_links.{index}"
            with within(f"{key}.level"):
                levels = range(len(factors)) if link.level is None else [cluster.level_index(link.level)]
            slow = _places(cluster, link.ranks, key)
            for level in levels:
                known = factors[level]
                factors[level] = factor = np.ones(places) if known is None else known
                factor[slow] *= link.factor
        return [None if factor is None else 1 / factor for factor in factors]

    def compute_slowdowns(self, cluster: Cluster) -> Floats | None:
        """How many times longer each place's compute takes, if any does. Factors on one rank multiply."""
        if not self.slow_ranks:
            return None
        factors = np.ones(prod(cluster.sizes))
        for index, slow in enumerate(self.slow_ranks):
            factors[_places(cluster, slow.ranks, f"faults.slow_ranks.{index}")] *= slow.factor
        return 1 / factors if factors.min() < 1 else None

    def delays_us(self, cluster: Cluster) -> Floats | None:
        """The time, in µs, at which each place starts. Delays on one rank add up."""
        if not self.late_ranks:
            return None
        delays_us = np.zeros(prod(cluster.sizes))
        for index, late in enumerate(self.late_ranks):
            delays_us[_places(cluster, late.ranks, f"faults.late_ranks.{index}")] += late.delay_us
        return delays_us


def _places(cluster: Cluster, ranks: tuple[int, ...], key: str) -> Ints:
    if max(ranks) >= cluster.ranks:
        message = f"there is no rank {max(ranks)}; the cluster's ranks are 0 to {cluster.ranks - 1}"
        raise InputError(message, key=f"{key}.ranks")
    return cluster.places_of(np.array(ranks))
