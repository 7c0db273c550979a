"""The building blocks of everything that a scenario can say."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from sim.base import units
from sim.base.errors import InputError, quoted, unknown

UNKNOWN_KEY = "unknown_key"

_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})


def refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise InputError(f"expected a number, got {str(value).lower()}")
    return value


def _as_list(value: object) -> object:
    return () if value is None else [value] if isinstance(value, str | int | Mapping) else value


_Entry = TypeVar("_Entry")
Many = Annotated[tuple[_Entry, ...], Field(fail_fast=True)]
"""A list that may be long, so its check ends at the first fault."""
Some = Annotated[Many[_Entry], BeforeValidator(_as_list)]
"""A list whose only entry needs no brackets, and which is empty if left blank."""

# The fields' names carry the units; their aliases are the keys that users write.
Size = Annotated[
    int, PlainValidator(units.parse_size_bytes), PlainSerializer(units.format_exact_size), _TEXT_OR_NUMBER
]
Rate = Annotated[
    float,
    PlainValidator(units.parse_rate_bytes_per_s),
    PlainSerializer(units.format_exact_rate),
    _TEXT_OR_NUMBER,
]
Time = Annotated[
    float, PlainValidator(units.parse_time_us), PlainSerializer(units.format_exact_time), _TEXT_OR_NUMBER
]
Share = Annotated[float, BeforeValidator(units.parse_fraction), _TEXT_OR_NUMBER]
Count = Annotated[int, Field(ge=1), BeforeValidator(refuse_boolean)]
Index = Annotated[int, Field(ge=0), BeforeValidator(refuse_boolean)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(refuse_boolean)]


def pick(what: str, value: object, choices: Collection[str], aliases: Mapping[str, str] | None = None) -> str:
    """The choice that `value` names, whatever its letter case, hyphens and underscores."""
    if isinstance(value, str) and value in choices:
        return value
    spellings = {_bare(name): name for name in choices} | {_bare(k): v for k, v in (aliases or {}).items()}
    if isinstance(value, str | int) and _bare(str(value)) in spellings:
        return spellings[_bare(str(value))]
    raise InputError(unknown(what, value, choices))


def one_of(what: str, choices: Collection[str], aliases: Mapping[str, str] | None = None) -> Any:
    """Annotates a text field as a `pick` among the choices."""
    return PlainValidator(
        lambda value: pick(what, value, choices, aliases),
        json_schema_input_type=Annotated[str, Field(examples=list(choices))],
    )


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


class Spec(BaseModel):
    """An immutable section of a scenario. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
    )

    @classmethod
    def parse(cls, data: object) -> Self:
        """Validate `data`, raising an `InputError` for its first fault."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise input_error(cls, error) from None

    def written(self) -> dict[str, Any]:
        """The section as a user would write it, without the keys that have their defaults."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @classmethod
    def keys_by_name(cls) -> dict[str, Any]:
        """The type of each key that users may write."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}


def sections_in(annotation: Any) -> list[type[Spec]]:
    """The kinds of section that a field of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return [annotation]
    return [section for inner in getattr(annotation, "__args__", ()) for section in sections_in(inner)]


def input_error(root: type[Spec], error: ValidationError) -> InputError:
    # A mistyped key also makes the right one missing, and the slip is the more useful of the two.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = [str(part) for part in fault["loc"] if part != "[key]"]
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        cause.key = ".".join([*path, cause.key] if cause.key else path) or None
        return cause
    if fault["type"] == "extra_forbidden":
        section = root
        for part in path[:-1]:
            section = next(iter(sections_in(section.keys_by_name().get(part))), section)
        slip = _slip_in_braces(path[-1]) if fault["input"] is None else None
        message = slip or unknown("key", path[-1], section.keys_by_name())
        return InputError(message, rule=UNKNOWN_KEY, key=".".join(path))
    if fault["type"] == "missing":
        message = "this key is required; add it"
    else:
        wanted = _EXPECTED.get(fault["type"], "").format_map(fault.get("ctx", {}))
        wanted = wanted or fault["msg"].replace("Input should be", "expected")
        message = f"{wanted}, got {quoted(fault['input'])}"
    return InputError(message, key=".".join(path) or None)


def _slip_in_braces(key: str) -> str | None:
    """Between braces, YAML takes `size:4`, and what follows the comma of `1,5 MiB`, for blank keys."""
    if ":" in key:
        return f"{quoted(key)} reads as an unknown key; put a space after the colon"
    if key[:1].isdigit():
        return "a comma ends the value before this; use a point for decimals, and no thousands separator"
    return None


_EXPECTED = {
    "model_type": "expected keys with values",
    "dict_type": "expected keys with values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "too_long": "expected at most {max_length:,} entries",
    "too_short": "expected more entries",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "float_parsing": "expected a number",
    "bool_parsing": "expected true or false",
}
