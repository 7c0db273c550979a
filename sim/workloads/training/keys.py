"""Picking our keys out of a record that has others too, such as a config.json or a published run."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from sim.base.errors import InputError, unknown
from sim.base.spec import UNKNOWN_KEY


def known_keys(record: Mapping[Any, Any], known: Collection[str]) -> dict[str, Any]:
    """The `known` keys that are not null, in lower case. Others are dropped, unless they look misspelt."""
    names = {key: str(key).strip().lower() for key in record}
    missing, picked = {*known} - {*names.values()}, dict[str, Any]()
    for key, name in names.items():
        if name not in known:
            if get_close_matches(name, missing, 1, 0.9):
                raise InputError(unknown("key", key, known), rule=UNKNOWN_KEY, key=str(key))
        elif record[key] is not None and picked.setdefault(name, record[key]) != record[key]:
            raise InputError(f"another key already gives {name} as {picked[name]}; keep one", key=str(key))
    return picked
