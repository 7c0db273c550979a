"""Pipelines: a vector is cut into chunks, which follow one another down chains or trees."""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.collectives.patterns import Pattern
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.rounds import Round, Rounds, backwards, runs
from sim.collectives.templates.template import LineJob

MAX_CHUNKS = 1024
_LEAST_CHUNK_BYTES = 4096


class Edges(NamedTuple):
    """The edges of a broadcast, with an entry for each."""

    source: Ints
    target: Ints
    channel: Ints
    hops_before: Ints
    """How many edges lie between the channel's root and the source."""


class Forest(NamedTuple):
    """A chain or a tree for each channel. Each spans the line, and carries an equal share of the vector."""

    pattern: Pattern
    """The transfers that are timed in every step. They include all the edges."""
    channels: int
    depth: int
    """The most edges on the way from a root."""
    edges: Callable[[], Edges]
    """Only the verifier needs the list."""
    fan_out: int
    """The most edges that leave one member."""


def pipelined(forest: Forest, job: LineJob, slowest_share: float = 1.0) -> Rounds:
    """A broadcast, in which a chunk is passed on in the step after it came; a reduce; or the two in turn.

    `slowest_share` is the share of the vector that one link of the line's outermost level carries.
    """
    chunks = job.chunks or _best_chunks(forest, job, slowest_share) // job.coarser
    chunks = max(min(chunks, job.block_elements // forest.channels), 1)
    steps, cuts = chunks + forest.depth - 1, chunks * forest.channels
    routes = partial(_routes, forest, job.n, chunks)
    down = Round(forest.pattern, job.n / cuts, routes, repeats=steps, sources=forest.fan_out, fractional=True)
    broadcast = [down._replace(cuts=cuts, filled=chunks / steps)]
    if job.op == "broadcast":
        return broadcast
    return [*backwards(broadcast), *(broadcast if job.op == "all_reduce" else ())]


def _best_chunks(forest: Forest, job: LineJob, slowest_share: float) -> int:
    """With c chunks the time is (c + depth − 1)·(latency + wire/c), which is least at this c."""
    *inner, outer = job.spanned_axes
    us_per_byte = 1e6 * max(
        [slowest_share / outer.link_bytes_per_s, *(1 / a.link_bytes_per_s for a in inner)]
    )
    fill_us, step_us = (forest.depth - 1) * job.vector_bytes * us_per_byte, outer.latency_us + job.task_us
    most = min(max(MAX_CHUNKS, forest.depth), int(job.vector_bytes / forest.channels / _LEAST_CHUNK_BYTES))
    if fill_us >= step_us * most**2:
        return most if fill_us else 1
    below = int(sqrt(fill_us / step_us))
    return below + (fill_us > step_us * below * (below + 1))


def _routes(forest: Forest, n: int, chunks: int, step: int) -> PayloadRoutes:
    """A chunk is the same fraction of every block set."""
    source, target, channel, hops_before = forest.edges()
    chunk = step - hops_before
    busy = np.flatnonzero((chunk >= 0) & (chunk < chunks))
    cut = np.repeat(channel[busy] * chunks + chunk[busy], n)
    whole = runs(source[busy], target[busy], 0 * busy, n, n)
    return whole._replace(stretch=(cut, cut + 1, chunks * forest.channels))
