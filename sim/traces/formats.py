"""Recognising a trace's format from the first bytes of a file."""

import re
from contextlib import suppress
from pathlib import Path

from sim.base.errors import InputError
from sim.traces.chakra import is_chakra
from sim.traces.files import head_of, reading

PYTORCH, ASCEND, CHAKRA, JSON = "pytorch", "ascend", "chakra", "json"
TIMELINE, KERNELS, LOG = "trace_view.json", "kernel_details.csv", "communication.json"

_PYTORCH_KEY = re.compile(rb'"(?:traceEvents|schemaVersion|deviceProperties|distributedInfo)"\s*:')
_OUR_OWN = re.compile(rb'\{\s*"otherData"[^\[]*omnipipe')


def is_trace(path: Path) -> bool:
    """Whether the path is meant as a trace: a folder, or a file that begins as one."""
    with suppress(InputError, ValueError), reading(path):
        return path.is_dir() or (path.is_file() and content_of(path) not in (None, JSON))
    return path.suffix == ".gz"


def content_of(path: Path) -> str | None:
    """A format, the name that Ascend gives to a file like this, `JSON` for any other object, or `None`."""
    head = head_of(path)
    text = head.lstrip()
    if is_chakra(head) or ".et" in path.suffixes[-2:]:
        return CHAKRA
    if text.startswith(b"{"):
        return None if _OUR_OWN.match(text) else PYTORCH if _PYTORCH_KEY.search(text) else JSON
    if re.match(rb"\[\s*\{", text) and b'"ph"' in text:
        return TIMELINE
    return KERNELS if re.search(rb"start ?time ?\(us\)", text[:4096], re.I) else None
