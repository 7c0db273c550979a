"""Simulate collective communication on multi-level AI clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sim.base.errors import InputError, VerificationError
from sim.base.version import __version__

# Loaded on first use, so that a command pays only for the libraries that it needs.
_HOMES: dict[str, str] = {}

if TYPE_CHECKING:
    pass

__all__ = ["InputError", "VerificationError", "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sim' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
