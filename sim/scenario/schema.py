"""The JSON Schema of a scenario file: the models' own, plus what is resolved before they see it."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from sim.scenario.keys import SHORTHANDS
from sim.scenario.references import READERS
from sim.scenario.scenario import Scenario

_SWEEP = {
    "description": "Dotted keys, each with a list or a range of values; also `together` and `exclude`.",
    "type": ["object", "null"],
    "additionalProperties": {"type": ["array", "object"]},
}


class _AsUsersWriteIt(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> dict[str, Any]:
        # A default is held in base units, which users may not write.
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = Scenario.model_json_schema(schema_generator=_AsUsersWriteIt)
    by_name = {"cluster", "gpu", *SHORTHANDS, *(path[-1] for path in READERS)}
    for section in (schema, *schema["$defs"].values()):
        keys = section.get("properties", {})
        for key in by_name & keys.keys():
            keys[key] = {
                "anyOf": [
                    keys[key],
                    {"type": ["string", "integer"] if key in ("device", "gpu") else "string"},
                ]
            }
    # A config.json has fields of its own, and several names for some of ours.
    schema["$defs"]["Model"] |= {"additionalProperties": True, "required": ["model_type"]}
    schema["$defs"]["Accelerator"]["required"] = ["base"]
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["replay"]}]
    schema["properties"]["sweep"] = _SWEEP
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "omnipipe scenario"}
