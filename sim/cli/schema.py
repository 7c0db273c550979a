"""`omnipipe schema`."""

from sim.cli.output import print_json


def schema() -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from sim.scenario.schema import json_schema

    print_json(json_schema())
