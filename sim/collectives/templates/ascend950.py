"""HCCL's variants of mesh and NHR on the Ascend 950. Their copies are in `algorithms/executors/stages.py`."""

from math import prod

import numpy as np

from sim.collectives.patterns import AllPairs
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.direct import Mesh, Pairwise
from sim.collectives.templates.logarithmic import Nhr
from sim.collectives.templates.rounds import Mode, Round, Rounds, listed, runs
from sim.groups.shape import Shape

MOST_STEPS_IN_TURN = 16


class MeshTwoShot(Mesh):
    """A vector is cut into shares, and crosses the mesh in two steps."""

    name = "mesh_two_shot"


class MeshOneShot(Mesh):
    """A whole vector goes to every rank that needs it, in one step."""

    name = "mesh_one_shot"

    def all_reduce_rounds(self, n: int) -> Rounds:
        def routes(_: int) -> PayloadRoutes:
            source, target = AllPairs().transfers(n, n)
            return runs(source, target, 0 * source, n, n)

        return [Round(AllPairs(), n, routes, Mode.ADD_COPY, sources=n - 1)]

    def broadcast_rounds(self, n: int) -> Rounds:
        target = np.arange(1, n)
        return [listed(0 * target, target, 0 * target, n, n, Mode.COPY)._replace(sources=n - 1)]


class MeshChunk(Mesh):
    """In each of n − 1 rounds every peer adds a different part of the block, so all can add in the link."""

    name = "mesh_chunk"
    needs_scratch = False
    adds_in_link = True

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        def routes(step: int) -> PayloadRoutes:
            source, target = AllPairs().transfers(n, n)
            part = ((target - source) % n + step) % (n - 1)
            return PayloadRoutes(source, target, target, (part, part + 1, n - 1))

        return [Round(AllPairs(), 1 / (n - 1), routes, Mode.ADD, n - 1, n - 1, n > 2, cuts=n - 1)]

    def reduce_rounds(self, n: int) -> Rounds:
        return [*self.reduce_scatter_rounds(n), *self.gather_rounds(n)]


class MeshChunkTwoShot(MeshChunk):
    name = "mesh_chunk_two_shot"


class MeshDetour(Mesh):
    """A part of each transfer goes through the switch above the mesh, where the machine has one."""

    name = "mesh_detour"
    detours = True

    def streams(self, n: int) -> int:
        return 2 * (n - 1)


class NhrMulti(Nhr):
    """NHR on all the channels to a peer. A level's bandwidth is that of all of them, so it times as `nhr`."""

    name = "nhr_multi"


class NhrCpuReduce(Nhr):
    """NHR for what the link cannot add. The sums are made after each step."""

    name = "nhr_cpu_reduce"
    needs_scratch = True


class HostNhr(Nhr):
    """NHR through the hosts' network cards, which take one piece at a time."""

    name = "host_nhr"
    batches = False


class HostMesh(Mesh):
    """The host exchanges with one peer after another.

    Through a switch all these steps load the ports alike, so a long line takes them as one step in turns.
    """

    name = "host_mesh"
    batches = False
    in_turn = True

    def why_not(self, shape: Shape, axes: range) -> str | None:
        spanned = [axis for axis in shape.axes[axes.start : axes.stop] if axis.size > 1]
        if prod(axis.size for axis in spanned) > MOST_STEPS_IN_TURN and spanned[-1].topology != "switch":
            return f"host_mesh on more than {MOST_STEPS_IN_TURN} ranks needs a switch; use pairwise"
        return None

    def all_gather_rounds(self, n: int) -> Rounds:
        return Pairwise().all_gather_rounds(n) if n <= MOST_STEPS_IN_TURN else super().all_gather_rounds(n)

    def streams(self, n: int) -> int:
        return min(n - 1, 1)


ASCEND_950 = (
    *(MeshOneShot, MeshTwoShot, MeshChunk, MeshChunkTwoShot, MeshDetour),
    *(NhrMulti, NhrCpuReduce, HostNhr, HostMesh),
)
