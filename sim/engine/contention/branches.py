"""Walks contending work step by step. Operations that meet and branches of a fork that meet both come here.

Any part that has no competitor sleeps to its end in one event. If a competitor appears, the part starts again
from its own past, and what it had finished by then is computed without events.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from sim.base.errors import refuse_past_limit
from sim.collectives.schedule import Exchange, Fork, Local, Repeat, Serial, Step
from sim.engine.clocks import Clock, later, latest, repeat
from sim.engine.contention.conflicts import Claim, ConflictIndex, Footprint
from sim.engine.contention.holds import Holds
from sim.engine.contention.position import Branch, Frame
from sim.engine.contention.sharing import Agenda, FairShare, Flow
from sim.engine.contention.steady_state import SteadyState
from sim.engine.graph import Collective, Compute, Operation
from sim.engine.step_cost import fork_notifies
from sim.engine.step_timer import StepTimer

MAX_SHARED_STEPS = 2_000_000

_ALL_KINDS = -1


class Observation(NamedTuple):
    """One finished step, or one stretch of compute."""

    operation: Operation
    collective: Collective | None
    step_timer: StepTimer | None
    leaf: Step | Compute
    branch: tuple[int, ...]
    """Which part it is in, of each fork around it."""
    start: Clock
    end: Clock
    """These broadcast over the placement's grid; for compute, over the cohort's slots."""
    waited_us: float = 0.0
    """How long a local step waited for the local engine, before `start`."""


Observer = Callable[[Observation], None]


class Contention:
    """Without `conflicts` it times a part of one collective, and no other operation can come."""

    def __init__(
        self,
        conflicts: ConflictIndex | None,
        observer: Observer | None = None,
        horizon: Callable[[], float] = lambda: inf,
    ) -> None:
        """`horizon` gives the time, in µs, before which no further work will be started."""
        self.agenda = Agenda()
        self._conflicts, self._observer = conflicts, observer
        self._share, self._holds, self._steps = FairShare(self.agenda, self._flow_ended), Holds(), 0
        self._steady = SteadyState(self.agenda, self._share, horizon)

    def start(
        self, node: Any, clock: Clock, time_us: float, on_end: Callable[[Clock], None], opened: bool = False
    ) -> Branch:
        """Begin the node at `time_us`. The caller sets the timers of the new branch before the agenda runs.

        If it is `opened`, the node is walked even though nothing else competes with it.
        """

        def end(branch: Branch) -> None:
            del self._steady.roots[branch]
            on_end(branch.clock)

        def begin(branch: Branch) -> None:
            if not opened or self._open(branch, node):
                self._run(branch)

        branch = Branch(Frame(Serial([] if opened else [node]), clock), end)
        self._steady.roots[branch] = None
        branch.entries = [self.agenda.at(time_us, begin, branch)]
        return branch

    def _run(self, branch: Branch) -> None:
        """Go on until the branch must wait, or ends."""
        frames = branch.frames
        branch.turns += 1
        while frames:
            frame = frames[-1]
            node, kind = frame.node, type(frame.node)
            if kind is Repeat and frame.index < node.count:
                part = self._next_round(branch, frame)
            elif isinstance(node, Serial) and frame.index < len(node.parts):
                part = node.parts[frame.index]
                frame.index += 1
            else:
                self._leave(branch, frames.pop())
                continue
            if not self._enter(branch, part):
                return
        branch.entries = []
        branch.on_end(branch)

    def _enter(self, branch: Branch, node: Any) -> bool:
        """Begin a node. The result says whether the branch can go on at once."""
        timer: Any = branch.step_timer or branch.timer
        kind, clock, conflicts = type(node), branch.clock, self._conflicts
        is_leaf = kind is Exchange or kind is Local or kind is Compute
        if self._observer and not is_leaf and (branch.step_timer or kind is not Collective):
            return self._open(branch, node)
        footprint = conflicts and conflicts.footprint_of(branch.collective or node)
        meets_siblings = branch.contended and branch.contended & timer.kinds(node)
        if not meets_siblings:
            if not footprint or (kind is Local and not timer.kinds(node)):
                return self._passed(branch, node, timer.end_if_uncontended(node, clock))
            if branch.uncontended_until_us > self.agenda.now_us and (is_leaf or not self._observer):
                end = timer.end_if_uncontended(node, clock)
                if latest(end) <= branch.uncontended_until_us:
                    return self._passed(branch, node, end)
        if not branch.step_timer and (start_us := latest(clock)) > self.agenda.now_us:
            return self._enter_at(branch, node, start_us)
        may_sleep = not meets_siblings and (is_leaf or not self._observer)
        if may_sleep and conflicts and footprint and not conflicts.has_competitor(footprint, branch.owner):
            return self._sleep(branch, node, timer.end_if_uncontended(node, clock), conflicts, footprint)
        return self._hold(branch, timer, node) if is_leaf else self._open(branch, node)

    def _enter_at(self, branch: Branch, node: Any, time_us: float) -> bool:
        branch.node, branch.entries = node, [self.agenda.at(time_us, self._enter_and_run, branch)]
        return False

    def _enter_and_run(self, branch: Branch) -> None:
        branch.turns += 1
        if self._enter(branch, branch.node):
            self._run(branch)

    def _passed(self, branch: Branch, node: Any, end: Clock, waited_us: float = 0.0) -> bool:
        if self._observer and branch.operation:
            where = branch.operation, branch.collective, branch.step_timer
            self._observer(
                Observation(*where, node, branch.order[1:], branch.clock + waited_us, end, waited_us)
            )
        branch.clock = end
        return True

    def _sleep(
        self, branch: Branch, node: Any, end: Clock, conflicts: ConflictIndex, footprint: Footprint
    ) -> bool:
        agenda = self.agenda
        clock, since_us = branch.clock, agenda.now_us

        def skipped_us() -> float:
            return latest(branch.clock) - latest(clock)

        def wake() -> None:
            entry[2], branch.uncontended_until_us = None, agenda.now_us
            self._enter_at(branch, node, since_us + skipped_us())

        def slept(claim: Claim) -> None:
            conflicts.drop(claim)
            self._passed(branch, node, end + skipped_us())
            self._run(branch)

        entry = agenda.at(max(latest(end), since_us), slept, conflicts.add(footprint, branch.owner, wake))
        branch.entries = [entry]
        return False

    def _hold(self, branch: Branch, timer: StepTimer, step: Step) -> bool:
        self._steps += 1
        if self._steps > MAX_SHARED_STEPS:
            remedy = "use fewer operations, a larger buffer, or an algorithm with fewer steps"
            refuse_past_limit(self._steps, MAX_SHARED_STEPS, "steps that share links", remedy)
        clock, agenda = branch.clock, self.agenda
        self._steady.work += 1 if isinstance(clock, float) else 16 + clock.size // 256
        contended = _ALL_KINDS if self._conflicts else branch.contended
        flows, branch.finish = self._holds.of(branch, timer, step, clock, contended)
        if not flows:
            return self._passed(branch, step, branch.finish(clock, flows))
        branch.node, branch.flows, branch.waiting = step, flows, len(flows)
        together = len(flows) == 1 or all(flow.begin_us == flows[0].begin_us for flow in flows)
        branch.entries = [
            agenda.at(max(some[0].begin_us, agenda.now_us), self._share.begin, some)
            for some in ([flows] if together else [[flow] for flow in flows])
        ]
        return False

    def _flow_ended(self, flow: Flow) -> None:
        branch = flow.branch
        branch.waiting -= 1
        if not branch.waiting:
            flows, branch.flows = branch.flows, []
            # A local step starts when its turn comes.
            waited_us = (flow.lost_us or 0.0) if type(branch.node) is Local else 0.0
            self._passed(branch, branch.node, branch.finish(branch.clock, flows), waited_us)
            self._run(branch)

    def _open(self, branch: Branch, node: Any) -> bool:
        if node is branch.frames[-1].rest:  # The rounds go on in their own frame, which may be watched.
            branch.frames[-1].index -= node.count
            return True
        frame = Frame(node, branch.clock)
        branch.frames.append(frame)
        if type(node) is Fork:
            return self._fork(branch, node)
        if type(node) is Collective and self._conflicts and branch.timer:
            footprint = self._conflicts.footprint(frozenset([node.placement]))
            self._conflicts.wake_competitors(footprint, branch.owner)
            frame.claim = self._conflicts.add(footprint, branch.owner)
            branch.collective, branch.step_timer = node, branch.timer.step_timer(node)
            branch.clock = branch.timer.enter(node, branch.clock)
            tree = node.schedule.tree
            branch.frames.append(Frame(tree if type(tree) is Serial else Serial([tree]), branch.clock))
        return True

    def _fork(self, branch: Branch, fork: Fork[Any]) -> bool:
        timer: Any = branch.step_timer or branch.timer
        start = branch.clock = branch.clock + timer.notify_us * fork_notifies(len(fork.parts))
        used = twice = 0
        for kinds in map(timer.kinds, fork.parts) if branch.step_timer else ():
            used, twice = used | kinds, twice | used & kinds

        def child_ended(_: Branch) -> None:
            branch.waiting -= 1
            if not branch.waiting:
                self._run(branch)

        branch.children = [Branch(Frame(Serial([part]), start), child_ended, branch) for part in fork.parts]
        branch.waiting, branch.entries = len(fork.parts), []
        for index, child in enumerate(branch.children):
            child.order, child.contended = (*branch.order, index), branch.contended | twice
            child.entries = [self.agenda.at(self.agenda.now_us, self._run, child)]
        return not branch.waiting

    def _leave(self, branch: Branch, frame: Frame) -> None:
        kind = type(frame.node)
        if kind is Fork:
            timer: Any = branch.step_timer or branch.timer
            for child in branch.children:
                branch.clock = later(branch.clock, child.clock)
            branch.clock, branch.children = (
                branch.clock + timer.notify_us * fork_notifies(len(branch.children)),
                [],
            )
        elif kind is Repeat:
            self._steady.forget(frame, len(branch.frames))
        elif frame.claim and self._conflicts and branch.timer:
            self._conflicts.drop(frame.claim)
            branch.clock = branch.timer.leave(frame.node, frame.start, branch.clock, contended=True)
            branch.collective = branch.step_timer = None

    def _next_round(self, branch: Branch, frame: Frame) -> Any:
        """The next round of a `Repeat`, or all the rounds that are left if nothing competes with them."""
        timer: Any = branch.step_timer or branch.timer
        body, count = frame.node.body, frame.node.count
        if not (self._observer or (branch.contended and branch.contended & timer.kinds(body))):
            if branch.uncontended_until_us > latest(branch.clock):
                self._catch_up(branch, frame, partial(timer.end_if_uncontended, body))
            elif frame.index and self._is_alone(branch, body):
                frame.rest, frame.index = Repeat(body, count - frame.index), count
                return frame.rest
        frame.index, frame.start = frame.index + 1, branch.clock
        if not self._observer:
            self._steady.watch(branch, frame)
        return body

    def _is_alone(self, branch: Branch, node: Any) -> bool:
        conflicts = self._conflicts
        footprint = conflicts and conflicts.footprint_of(branch.collective or node)
        return not (conflicts and footprint and conflicts.has_competitor(footprint, branch.owner))

    def _catch_up(self, branch: Branch, frame: Frame, advance: Callable[[Clock], Clock]) -> None:
        """Pass the rounds that ended before a competitor came, found by bisection."""
        rounds = 1 << (frame.node.count - frame.index).bit_length()
        while rounds := rounds // 2:
            if frame.index + rounds < frame.node.count:
                end = repeat(advance, branch.clock, rounds)
                if latest(end) <= branch.uncontended_until_us:
                    branch.clock, frame.index = end, frame.index + rounds
