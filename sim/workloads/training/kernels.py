"""The kernels of a layer, and the tensor-parallel messages around its matrices."""

from typing import NamedTuple

from sim.engine.graph import Compute
from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.work import ForwardBackward, Work, beside, chain, message

_FP8_CAST_BYTES = 4
"""An element is read once, and written in 8 bits both as it is and transposed."""


_NORM = {False: (2, 5, 1), True: (18, 36, 8)}
"""The arguments of `elementwise`, by whether the norm is unfused. Then each step has 32-bit operands."""


class Product(NamedTuple):
    """The three multiplications by a weight matrix, in microseconds."""

    forward_us: float
    input_gradient_us: float
    weight_gradient_us: float


class Kernels:
    """Builds work under one label, such as `attention`."""

    def __init__(self, job: TrainingJob, label: str) -> None:
        self.job, self.label = job, label

    def compute(self, forward_us: float, backward_us: float) -> ForwardBackward:
        return ForwardBackward(self._compute(forward_us), self._compute(backward_us))

    def elementwise(
        self, elements: float, forward: float, backward: float, kernels: int = 1
    ) -> ForwardBackward:
        """`forward` and `backward` count how often an element's worth of memory is read or written."""
        memory_us, size_bytes = self.job.running_gpu.memory_us, elements * ELEMENT_BYTES
        return self.compute(
            memory_us(forward * size_bytes, kernels), memory_us(backward * size_bytes, kernels)
        )

    def activation(self, elements: float) -> ForwardBackward:
        inputs = self.job.model.mlp_inputs
        if inputs > 1 and "activation" in self.job.unfused:  # SiLU, the product, and joining two gradients.
            return self.elementwise(elements, 5, 13, 3)
        return self.elementwise(elements, inputs + 1, 2 * inputs + 1)

    def permutation(self, elements: float) -> ForwardBackward:
        """Tokens are gathered, or scattered, by index."""
        passes = 2 / self.job.running_gpu.routing_efficiency
        return self.elementwise(elements, passes, passes)

    def norm(self, elements: float) -> ForwardBackward:
        return self.elementwise(elements, *_NORM["norm" in self.job.unfused])

    def residual(self, inner: ForwardBackward) -> ForwardBackward:
        """A norm, `inner`, and the sum with the input, after dropout if the model has it."""
        job = self.job
        elements, dropout = job.own_tokens * job.model.hidden_size, job.has_dropout
        sums = message(job, "nd1_dim2", "all_reduce", 4 * job.tokens / job.tp_x, "norm", 4)
        norm = chain(self.norm(elements), ForwardBackward(sums, sums))
        return chain(
            norm, inner, self.elementwise(elements, 3 + 0.5 * dropout, 3 + 3.5 * dropout, 1 + dropout)
        )

    def product(self, rows: float, inputs: float, outputs: float, matrices: int = 1) -> Product:
        """`rows` in all, spread over that many matrices of one shape."""
        job = self.job
        fp8 = job.recipe.precision == "fp8" and self.label != "head"
        flops, weights = 2 * rows * inputs * outputs, matrices * inputs * outputs
        rows_bytes = rows * (inputs + outputs) * ELEMENT_BYTES
        plain_us = job.running_gpu.matmul_us(
            flops, rows_bytes + weights * (1 if fp8 else ELEMENT_BYTES), matrices, fp8
        )
        # Each micro-batch adds to the gradient, so it is read as well as written.
        sum_bytes = 2 * weights * job.recipe.gradient_bytes
        if "accumulation" in job.unfused:
            gradient_us = job.running_gpu.matmul_us(
                flops, rows_bytes + weights * ELEMENT_BYTES, matrices, fp8
            )
            gradient_us += job.running_gpu.memory_us(weights * ELEMENT_BYTES + sum_bytes, matrices)
        else:
            gradient_us = job.running_gpu.matmul_us(flops, rows_bytes + sum_bytes, matrices, fp8)
        casts_us = [
            fp8 * job.running_gpu.memory_us(rows * width * _FP8_CAST_BYTES) for width in (inputs, outputs)
        ]
        return Product(plain_us + casts_us[0], plain_us + casts_us[1], gradient_us)

    def linear(self, rows: float, inputs: float, outputs: float, matrices: int = 1) -> ForwardBackward:
        """A product that needs no message."""
        product = self.product(rows, inputs, outputs, matrices)
        return self.compute(product.forward_us, product.input_gradient_us + product.weight_gradient_us)

    def block(
        self, widening: tuple[tuple[int, int], ...], core: ForwardBackward, core_width: int
    ) -> ForwardBackward:
        """Matrices (inputs, outputs) cut by column, `core` on their outputs, and a matrix cut by row."""
        job, width = self.job, self.job.model.hidden_size
        if job.tp_2d:
            ((_, outputs),) = widening
            x, y = "nd1_dim1", "nd1_dim2"
            return chain(self._in_2d(width, outputs, x, y), core, self._in_2d(core_width, width, y, x))
        products = [self.product(job.tokens, inputs, outputs / job.tp) for inputs, outputs in widening]
        narrowing = self.product(job.tokens, core_width / job.tp, width)
        return chain(
            self.by_column(Product(*map(sum, zip(*products, strict=True)))), core, self.by_row(narrowing)
        )

    def mlp(self, width: int) -> ForwardBackward:
        job = self.job
        widening = ((job.model.hidden_size, job.model.mlp_inputs * width),)
        return self.block(widening, self.activation(job.tokens * width / job.tp), width)

    def by_column(self, product: Product) -> ForwardBackward:
        forward_us, inputs_us, weights_us = product
        if not self.job.sequence_parallel:
            backward = self._compute(inputs_us) + self._beside(weights_us, self._tp("all_reduce"))
            return ForwardBackward(self._compute(forward_us), backward)
        gather = self._tp("all_gather")
        head, rest = self._pipelined(forward_us, gather)
        return ForwardBackward(
            rest + head,
            self._beside(inputs_us, gather) + self._beside(weights_us, self._tp("reduce_scatter")),
        )

    def by_row(self, product: Product) -> ForwardBackward:
        weights = self._compute(product.weight_gradient_us)
        if not self.job.sequence_parallel:
            forward = self._compute(product.forward_us) + self._tp("all_reduce")
            return ForwardBackward(forward, self._compute(product.input_gradient_us) + weights)
        first, scattering = self._pipelined(product.forward_us, self._tp("reduce_scatter"))
        last, gathering = self._pipelined(product.input_gradient_us, self._tp("all_gather"))
        return ForwardBackward(first + scattering, gathering + last + weights)

    def _pipelined(self, product_us: float, messages: list[Work]) -> tuple[list[Work], list[Work]]:
        """A product alone, and its message. With overlap, all but one of its tp pieces go beside that."""
        if "tp" not in self.job.recipe.overlap or self.label in ("embedding", "head"):
            return self._compute(product_us), messages
        piece_us = product_us / self.job.tp
        return self._compute(piece_us), self._beside(product_us - piece_us, messages)

    def _beside(self, product_us: float, messages: list[Work]) -> list[Work]:
        """A product beside a message of tp, whose kernel takes processors and bandwidth from it."""
        job = self.job
        if product_us and messages:
            sent_bytes = job.activation_bytes * (1 - 1 / job.tp)
            product_us += min(
                job.running_gpu.traffic_us(job.running_gpu.overlap_traffic * sent_bytes), product_us
            )
        return beside(self._compute(product_us), messages)

    def _in_2d(self, inputs: int, outputs: int, gathers: str, scatters: str) -> ForwardBackward:
        """A matrix whose rows are cut over the `scatters` groups, and its columns over the `gathers`."""
        job = self.job
        inputs_here, outputs_here = inputs / job.group_ranks[scatters], outputs / job.group_ranks[gathers]
        product = self.product(job.tokens, inputs_here, outputs_here)

        def sent(kind: str, op: str, width: float) -> list[Work]:
            return message(job, kind, op, job.tokens * width * ELEMENT_BYTES, "activations")

        gather = sent(gathers, "all_gather", inputs_here)
        return ForwardBackward(
            gather + self._compute(product.forward_us) + sent(scatters, "reduce_scatter", outputs_here),
            sent(scatters, "all_gather", outputs_here)
            + beside(self._compute(product.input_gradient_us), gather)
            + beside(self._compute(product.weight_gradient_us), sent(gathers, "reduce_scatter", inputs_here)),
        )

    def _tp(self, op: str) -> list[Work]:
        return message(self.job, "tp", op, self.job.activation_bytes, "activations")

    def _compute(self, duration_us: float) -> list[Work]:
        return [Compute(duration_us, self.label)] if duration_us else []
