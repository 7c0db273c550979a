"""Where contending work stands. It is plain data, so that a repeated state can be found and skipped."""

from collections.abc import Callable
from typing import Any

from sim.engine.clocks import Clock
from sim.engine.contention.conflicts import Claim
from sim.engine.contention.holds import Finish
from sim.engine.contention.sharing import Entry, Flow
from sim.engine.graph import Collective, Operation
from sim.engine.step_timer import StepTimer
from sim.engine.uncontended import UncontendedTimer


class Frame:
    """A node of a tree that a branch has entered and not yet left."""

    __slots__ = ("claim", "index", "node", "rest", "start")

    def __init__(self, node: Any, start: Clock) -> None:
        self.node, self.index = node, 0
        """`index` counts the parts or rounds that have begun."""
        self.start = start
        """The clocks at its start; for a `Repeat`, at the start of the present round."""
        self.claim: Claim | None = None
        self.rest: Any = None
        """The rounds of a `Repeat` that were left when it last found no competitor."""


class Branch:
    """An operation, or one branch of a fork in it. It does one thing at a time."""

    __slots__ = (
        "children",
        "clock",
        "collective",
        "contended",
        "entries",
        "finish",
        "flows",
        "frames",
        "node",
        "on_end",
        "operation",
        "order",
        "owner",
        "step_timer",
        "timer",
        "turns",
        "uncontended_until_us",
        "waiting",
    )

    def __init__(
        self, frame: Frame, on_end: Callable[["Branch"], None], parent: "Branch | None" = None
    ) -> None:
        self.frames, self.clock, self.on_end = [frame], frame.start, on_end
        self.operation: Operation | None = parent.operation if parent else None
        self.timer: UncontendedTimer | None = parent.timer if parent else None
        self.collective: Collective | None = parent.collective if parent else None
        self.step_timer: StepTimer | None = parent.step_timer if parent else None
        """It is set while the branch is inside a collective. `clock` is then the placement's."""
        self.owner: object = parent.owner if parent and parent.step_timer else self
        self.order: tuple[int, ...] = (0,)
        """The number of its operation, and then which part it is in, of each fork around it."""
        self.contended = 0
        """The mask of the kinds of link that other branches of its collective use too."""
        self.uncontended_until_us: float = parent.uncontended_until_us if parent else 0.0
        self.node: Any = None
        self.children: list[Branch] = []
        self.flows: list[Flow] = []
        self.entries: list[Entry] = []
        """It waits for its children, or for the flows or the agenda's entries of `node`."""
        self.finish: Finish | None = None
        self.waiting = self.turns = 0
