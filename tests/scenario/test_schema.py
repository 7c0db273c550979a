from pathlib import Path

import jsonschema
import pytest

from sim.base.documents import Document
from sim.scenario.schema import json_schema

EXAMPLES = sorted((Path(__file__).parents[2] / "scenarios").glob("*.yaml"))


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft202012Validator.check_schema(json_schema())
    return jsonschema.Draft202012Validator(json_schema())


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_it_accepts_every_example_and_refuses_a_slip(validator, file):
    data = Document.read(file).data
    validator.validate(data)
    assert not validator.is_valid(data | {"faults": {"jitter": 0.1}})
