"""`flat`: one template over the whole group in rank order, whatever the levels."""

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.levelled import levelled
from sim.collectives.algorithms.line import Line
from sim.collectives.algorithms.personal import why_not_sent
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import TEMPLATES, Template, default_template
from sim.groups.shape import Shape


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    return why_not_sent(algorithm, request)


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    line = Line(template_of(algorithm, request, shape), range(len(shape.axes)), shape.ranks, "flat")
    return levelled("flat", request, shape, device, [line])


def template_of(algorithm: Algorithm, request: Request, shape: Shape) -> Template:
    """The one given, or else the default of the outermost level that the group spans."""
    outermost = next((axis for axis in reversed(shape.axes) if axis.size > 1), shape.axes[0])
    (name,) = algorithm.templates or [default_template(outermost, request)]
    return TEMPLATES[name]
