"""Reading an MSCCL or RCCL schedule file. Whether it performs its collective is checked elsewhere."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.base.operations import VECTOR_OPS, parse_op
from sim.base.spec import pick
from sim.base.units import MIB
from sim.collectives.algorithms.programs.terms import MAX_MOVES, OPS
from sim.collectives.verifier.limits import MAX_VERIFIED_RANKS

_NESTING = ("algo", "gpu", "tb", "step")
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,20}\s*")
_DEFAULT_MAX_BYTES = 128 * MIB - 1


class Action(NamedTuple):
    """What a type of step does. Its value is the sum of what it receives and reads."""

    receives: bool = False
    reads_source: bool = False
    reads_target: bool = False
    stores: bool = False
    sends: bool = False


ACTIONS = {
    "s": Action(reads_source=True, sends=True),
    "r": Action(receives=True, stores=True),
    "rcs": Action(receives=True, stores=True, sends=True),
    "rrc": Action(receives=True, reads_source=True, stores=True),
    "rrs": Action(receives=True, reads_source=True, sends=True),
    "rrcs": Action(receives=True, reads_source=True, stores=True, sends=True),
    "cpy": Action(reads_source=True, stores=True),
    "re": Action(reads_source=True, reads_target=True, stores=True),
    "nop": Action(),
}

Place = tuple[str, int]
"""A buffer (`i`, `o` or `s`), and an offset in chunks."""


class Step(NamedTuple):
    action: Action
    source: Place
    target: Place
    chunks: int
    waits_for: tuple[int, int] | None
    """A thread block of the same rank, and its step."""
    signals: bool
    line: int


@dataclass(eq=False, slots=True)
class ThreadBlock:
    rank: int
    number: int
    send_peer: int
    receive_peer: int
    channel: int
    steps: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Algo:
    op: str
    ranks: int
    protocol: str
    chunks: int
    """How many chunks make the larger buffer of one rank."""
    in_place: tuple[bool, ...]
    """For each kind of call that it serves, whether the input and the output are one buffer."""
    min_bytes: int
    max_bytes: int | None
    """Both bounds are included."""
    blocks: dict[tuple[int, int], ThreadBlock] = field(default_factory=dict)
    """By rank and number."""

    def length(self, buffer: str) -> int:
        """The chunks of the caller's input (`i`) or output (`o`)."""
        is_share = self.op in (("all_gather",) if buffer == "i" else ("reduce_scatter", "scatter"))
        return self.chunks // self.ranks if is_share else self.chunks


def parse_algo(text: str, file: str) -> Algo:
    reader = _Reader()
    try:
        return reader.read(text)
    except expat.ExpatError as error:
        message = f"the file is not an MSCCL schedule in XML: {expat.ErrorString(error.code)}"
        raise InputError(message, file=file, line=error.lineno) from None
    except InputError as error:
        raise InputError(error.message, file=file, line=error.line or reader.line) from None


class _Reader:
    algo: Algo
    block: ThreadBlock

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype  # Only a DOCTYPE can declare entities.
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._open, self._close
        self.line: int | None = None
        self.depth = self.rank = self.moves = 0
        self.attributes: dict[str, str] = {}
        self.lengths: dict[int, dict[str, int]] = {}
        self.connections: dict[tuple[int, str, int, int], int] = {}

    def read(self, text: str) -> Algo:
        self.parser.Parse(text, True)
        algo, self.line = self.algo, None
        if missing := set(range(algo.ranks)) - self.lengths.keys():
            raise InputError(f"ngpus is {algo.ranks}, but there is no <gpu> with id {min(missing)}")
        for block in algo.blocks.values():
            for number, step in enumerate(block.steps):
                if step.waits_for:
                    other = algo.blocks.get((block.rank, step.waits_for[0]))
                    if not other or step.waits_for[1] >= len(other.steps):
                        waited = "tb {}, step {}".format(*step.waits_for)
                        message = f"{name_of(block, number)} waits for {waited}, which does not exist"
                        raise InputError(message, line=step.line)
        return algo

    def _refuse_doctype(self, *_: object) -> NoReturn:
        message = "a schedule has no DOCTYPE and no entities; remove them"
        raise InputError(message, line=self.parser.CurrentLineNumber)

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        self.line, self.attributes = self.parser.CurrentLineNumber, attributes
        if _NESTING[self.depth : self.depth + 1] != (name,):
            raise InputError(f"the elements nest as {' > '.join(_NESTING)}, but here is {quoted(name)}")
        (self._algo, self._gpu, self._block, self._step)[self.depth]()
        self.depth += 1

    def _close(self, _: str) -> None:
        self.depth -= 1

    def _algo(self) -> None:
        op = parse_op(self._text("coll"), OPS)
        ranks, chunks = self._integer("ngpus", 1), self._integer("nchunksperloop", 1)
        refuse_past_limit(ranks, MAX_VERIFIED_RANKS, "ranks to verify")
        refuse_past_limit(ranks * chunks, MAX_MOVES, "chunks in the buffers of all ranks")
        if op not in VECTOR_OPS and chunks % ranks:
            raise InputError(f"nchunksperloop must be a multiple of the {ranks} ranks, got {chunks}")
        in_place = self._integer("inplace", 0, 1)
        out_of_place = self._integer("outofplace", 0, 1, default=1 - in_place)
        if not (calls := (True,) * in_place + (False,) * out_of_place):
            raise InputError("inplace and outofplace are both 0, so the schedule serves no call")
        protocol = pick("protocol", self.attributes.get("proto", "Simple"), ("Simple", "LL", "LL128"))
        min_bytes = self._integer("minBytes", default=0)
        max_bytes = self._integer("maxBytes", default=_DEFAULT_MAX_BYTES) or None
        self.algo = Algo(op, ranks, protocol, chunks, calls, min_bytes, max_bytes)

    def _gpu(self) -> None:
        self.rank = self._integer("id", 0, self.algo.ranks - 1)
        if self.rank in self.lengths:
            raise InputError(f"there is already a <gpu> with id {self.rank}")
        lengths = {name: min(self._integer(f"{name}_chunks"), self.algo.length(name)) for name in "io"}
        self.lengths[self.rank] = lengths | {"s": self._integer("s_chunks")}

    def _block(self) -> None:
        rank, number, channel = self.rank, self._integer("id"), self._integer("chan")
        if (rank, number) in self.algo.blocks:
            raise InputError(f"rank {rank} already has a <tb> with id {number}")
        peers = {way: self._integer(way, -1, self.algo.ranks - 1) for way in ("send", "recv")}
        for way, peer in peers.items():
            if peer == rank:
                raise InputError(f"rank {rank}, tb {number} has its own rank as `{way}`")
            first = self.connections.setdefault((rank, way, peer, channel), number)
            if peer >= 0 and first != number:
                raise InputError(
                    f"rank {rank}: tb {first} and tb {number} both have {way} {peer} on one chan"
                )
        self.block = ThreadBlock(rank, number, peers["send"], peers["recv"], channel)
        self.algo.blocks[rank, number] = self.block

    def _step(self) -> None:
        block = self.block
        if (number := self._integer("s")) != len(block.steps):
            raise InputError(f"expected {name_of(block, len(block.steps))}, but `s` is {number}")
        action = ACTIONS[pick("type of step", self._text("type"), ACTIONS)]
        if (action.sends and block.send_peer < 0) or (action.receives and block.receive_peer < 0):
            way = "send" if action.sends and block.send_peer < 0 else "recv"
            raise InputError(f"{name_of(block, number)} needs a peer, but the tb's `{way}` is -1")
        chunks = self._integer("cnt", 1) if any(action) else 0
        self.moves += chunks
        refuse_past_limit(self.moves, MAX_MOVES, "chunks in the steps")
        source = self._place("src", chunks) if action.reads_source else ("", 0)
        target = self._place("dst", chunks) if action.stores else ("", 0)
        other = self._integer("depid", -1)
        waits_for = (other, self._integer("deps")) if other >= 0 else None
        signals = bool(self._integer("hasdep", 0, 1))
        block.steps.append(Step(action, source, target, chunks, waits_for, signals, self.line or 0))

    def _place(self, end: str, chunks: int) -> Place:
        buffer, offset = pick("buffer", self._text(f"{end}buf"), ("i", "o", "s")), self._integer(f"{end}off")
        if offset + chunks > (length := self.lengths[self.rank][buffer]):
            step = name_of(self.block, len(self.block.steps))
            raise InputError(
                f"{step} uses chunk {offset + chunks - 1} of `{buffer}`, which has {length} chunks"
            )
        return buffer, offset

    def _text(self, name: str) -> str:
        if name not in self.attributes:
            raise InputError(f"<{_NESTING[self.depth]}> lacks the attribute `{name}`")
        return self.attributes[name]

    def _integer(self, name: str, least: int = 0, most: int | None = None, default: int | None = None) -> int:
        if default is not None and name not in self.attributes:
            return default
        text = self._text(name)
        if _INTEGER.fullmatch(text) and least <= (value := int(text)) and (most is None or value <= most):
            return value
        wanted = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise InputError(f"`{name}` must be a whole number {wanted}, got {quoted(text)}")


def name_of(block: ThreadBlock, step: int) -> str:
    """A step, for a message."""
    return f"rank {block.rank}, tb {block.number}, step {step}"
