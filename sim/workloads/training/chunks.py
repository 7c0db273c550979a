"""How a model's layers are cut into the chunks of a pipeline."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator

from sim.base.errors import InputError, quoted
from sim.workloads.training.model import Model, Unit
from sim.workloads.training.model_config import MAX_LAYERS

Chunk = tuple[Unit, ...]

_MAX_LETTERS = 4 * MAX_LAYERS
_REPEAT = re.compile(r"(?:\(([etml|]*)\)(?:\*(\d{1,9}))?|([etml|])\*(\d{1,9}))")
_EXAMPLE = "such as `Et|(tt|)*30mL`, or the layers of each chunk, such as [5, 6, 6, 5]"


def _written_out(layout: str) -> str:
    """Megatron-LM's layout string without repeats, in lower case."""
    letters = re.sub(r"[\s,\\]", "", layout.lower())
    while match := _REPEAT.search(letters):
        body, count = match[1] or match[3] or "", int(match[2] or match[4] or 1)
        if len(letters) + len(body) * count > _MAX_LETTERS:
            raise InputError(f"this is more than {MAX_LAYERS:,} layers; correct the repeats")
        letters = letters[: match.start()] + body * count + letters[match.end() :]
    if not re.fullmatch(r"[etml|]+", letters):
        raise InputError(f"expected E, t, m, L, | and repeats, {_EXAMPLE}; got {quoted(layout)}")
    if not re.fullmatch(r"et*m*l", letters.replace("|", "")) or "|" in (letters[0], letters[-1]):
        raise InputError(f"expected E first, then every t, then any m, and L last; got {quoted(layout)}")
    if re.search(r"m\|+m", letters):
        raise InputError(f"expected every m in one chunk, got {quoted(layout)}")
    return letters


def _parse_layout(value: object) -> str | tuple[int, ...]:
    if isinstance(value, str) and re.fullmatch(r"\s*\d{1,9}(\s*,\s*\d{1,9})*\s*", value):
        return tuple(map(int, value.split(",")))  # As MindSpeed-LLM's `--num-layer-list`.
    if isinstance(value, str):
        _written_out(value)
        return value
    if isinstance(value, Sequence) and value and all(type(n) is int and n >= 0 for n in value):
        return tuple(value)
    raise InputError(f"expected a layout {_EXAMPLE}; got {quoted(value)}")


Layout = Annotated[
    str | tuple[int, ...], BeforeValidator(_parse_layout, json_schema_input_type=str | list[int])
]
"""Megatron-LM's layout string, or the number of layers in each chunk."""


def chunks_in(layout: Layout) -> int:
    return _written_out(layout).count("|") + 1 if isinstance(layout, str) else len(layout)


def laid_out(model: Model, layout: Layout) -> tuple[Chunk, ...]:
    """The chunks that a layout lists. A list of counts leaves multi-token prediction in the last."""
    predictions = model.num_nextn_predict_layers
    if isinstance(layout, str):
        parts = _written_out(layout).split("|")
        counts = [(part.count("t"), part.count("m")) for part in parts]
    else:
        counts = [(count, 0) for count in layout[:-1]] + [(layout[-1], predictions)]
    listed = [sum(column) for column in zip(*counts, strict=True)]
    for what, given, wanted in (
        ("layers", listed[0], model.num_hidden_layers),
        ("multi-token prediction layers (m)", listed[1], predictions),
    ):
        if given != wanted:
            raise InputError(f"this has {given:,} {what}, and the model has {wanted:,}; make them equal")
    chunks, start = list[Chunk](), 0
    for layers, modules in counts:
        chunks.append(model.layers[start : start + layers] + model.prediction_units[:2] * modules)
        start += layers
    chunks[0] = ("embedding", *chunks[0])
    chunks[-1] = (*chunks[-1], "head")
    return tuple(chunks)


def even_counts(model: Model, chunks: int) -> tuple[int, ...]:
    """The layers of each chunk. Where they do not divide, the last and then the first have one fewer.

    The last chunk's multi-token prediction layers count towards its share.
    """
    layers, predictions = model.num_hidden_layers, model.num_nextn_predict_layers
    if chunks > 1 and predictions > (layers + predictions) // chunks:
        return (*_shares(layers, chunks - 1, 0), 0)
    *others, last = _shares(layers + predictions, chunks, 1)
    return (*others, last - predictions)


def counts_by_cost(model: Model, chunks: int) -> tuple[int, ...]:
    """The layers of each chunk as nanotron cuts them: each ends once it passes its share of the cost."""
    layer = 4 * model.hidden_size + 3 * model.mlp_width
    total = model.num_hidden_layers * layer + model.vocab_size
    counts, chunk = [0] * chunks, 0
    for done in range(1, model.num_hidden_layers + 1):
        counts[chunk] += 1
        chunk += done * layer * chunks > (chunk + 1) * total
    # The head alone may fill the last chunk, but no chunk may be left with nothing.
    return tuple(counts) if all(counts[:-1]) else even_counts(model, chunks)


def _shares(layers: int, chunks: int, spared: int) -> list[int]:
    """Nearly equal shares. The larger ones come last, but for `spared` at the very end."""
    each, spare = divmod(layers, chunks)
    return [each + (chunks - spared - spare <= index < chunks - spared) for index in range(chunks)]


def counts_with_ends(
    model: Model, stages: Sequence[int], first: int | None, last: int | None
) -> tuple[int, ...]:
    """The layers of each chunk, given each chunk's stage and the layers of the first and last stages."""
    count = max(stages) + 1
    given = {stage: layers for stage, layers in ((0, first), (count - 1, last)) if layers is not None}
    others, left = count - len(given), model.num_hidden_layers - sum(given.values())
    if count == 1:
        raise InputError("this key needs pp above 1; remove it")
    if left < others or (left and not others):
        message = f"this leaves {left:,} of {model.num_hidden_layers:,} layers for {others:,} other stages"
        raise InputError(f"{message}; change it, or pp")
    rest = iter(_shares(left, others, 0) if others else [])
    totals = [given[stage] if stage in given else next(rest) for stage in range(count)]
    shares = [
        iter(_shares(total, len(stages) // count, int(stage > 0))) for stage, total in enumerate(totals)
    ]
    return tuple(next(shares[stage]) for stage in stages)
