"""A forward and a backward pass of two micro-batches run together, so that each hides the other's tokens."""

from itertools import groupby, zip_longest

from sim.engine.graph import Compute
from sim.workloads.training.deepep import PROCESSOR_SHARE
from sim.workloads.training.work import DEEPEP, Message, Work, WorkTimer, beside, serial

_TRAVELS = ("tokens", "probabilities", "dispatch", "combine")


def paired_layers(forward: list[Work], backward: list[Work], timer: WorkTimer) -> list[Work]:
    """One layer of each pass. They take turns: while one computes, the other's tokens travel.

    So attention runs beside the combine's backward, the experts' backward beside the dispatch, the experts
    beside the dispatch's backward, and attention's backward beside the combine.
    """
    work: list[Work] = []
    phases = zip_longest([[], *_phases(forward)], _phases(backward), fillvalue=list[Work]())
    for index, both in enumerate(phases):
        travel, local = both[::-1] if index % 2 else both
        work += beside(local + _lost_to(travel, local, timer), travel)
    return work


def _phases(layer: list[Work]) -> list[list[Work]]:
    """The layer cut into what a rank does itself and what its tokens do, in turn."""
    phases = [list(run) for _, run in groupby(layer, _is_travel)]
    if phases[1:]:
        return [[]] * _is_travel(layer[0]) + phases
    # A dense layer has no tokens to send, but its two blocks can each hide a message.
    labels = [(at, part.label) for at, part in enumerate(layer) if isinstance(part, Compute)]
    cut = next((at for at, label in labels[::-1] if label != labels[-1][1]), -1) + 1
    return [layer[:cut], [], layer[cut:]]


def _is_travel(part: Work) -> bool:
    return isinstance(part, Message) and part.purpose in _TRAVELS


def _lost_to(travel: list[Work], local: list[Work], timer: WorkTimer) -> list[Work]:
    """The compute that is put off because DeepEP's kernels hold some multiprocessors while they run."""
    if not any(isinstance(part, Message) and part.op == DEEPEP for part in travel):
        return []
    compute_us = timer.parts_us(serial(local)).get("compute", 0.0)
    shared_us = min(timer.total_us(serial(travel)), compute_us / (1 - PROCESSOR_SHARE))
    return [Compute(PROCESSOR_SHARE * shared_us, "lost to dispatch")] if shared_us else []
