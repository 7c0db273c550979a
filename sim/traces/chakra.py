"""Chakra execution traces: length-prefixed protobuf records, a file for each rank."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np

from sim.base.errors import InputError, quoted
from sim.base.types import Ints
from sim.traces.files import Files
from sim.traces.names import TRANSFER
from sim.traces.trace import COMMUNICATION, COMPUTE, COPY, HOST, UNKNOWN_OP, Call, RankTrace, Task, Tasks

Groups = Mapping[str, tuple[int, ...]]

_METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 1, 4, 5, 6, 7
_OPS = (
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast", "all_to_all"),
    *("reduce_scatter", "reduce_scatter", "barrier"),
)
_ATTRIBUTES = re.compile(rb"\n.(is_cpu_op|comm_\w+|pg_name|tid|stream|num_ops)", re.S)
_FILE_RANK = re.compile(r"(\d+)\D*$")
_DAMAGED = "the Chakra trace is cut off or damaged"


def is_chakra(head: bytes) -> bool:
    """Whether the bytes begin with a record of a version and attributes, and go on with a node."""
    with suppress(InputError, IndexError):
        length, at = _varint(head, 0)
        if at + length >= len(head):  # A long first record: its first field must do.
            return bool(re.match(rb"\n.\d+\.\d|\x12.{1,3}\n.[a-z_]{3}", head[at:], re.S))
        fields = list(_fields(head[at : at + length]))
        node = head[_varint(head, at + length)[1]]
        return all(n in (1, 2) and isinstance(v, bytes) for n, v in fields) and node in (0x08, 0x12, 0x18)
    return False


def read_chakra(path: Path, files: Files, groups: Groups) -> RankTrace:
    """The format has no place for the rank, so that alone comes from the file's name."""
    try:
        nodes = [_node(record) for at, record in enumerate(_records(files.read(path))) if at]
    except IndexError:
        raise InputError(_DAMAGED) from None
    places = {node.get(1, 0): place for place, node in enumerate(nodes)}
    if len(places) < len(nodes):
        raise InputError("two nodes have the same id")
    groups = dict(groups)
    for node in nodes:
        if node.get(3) == _METADATA and 8 in node:
            groups |= _groups_in(dict(_fields(node[8])).get(1, b"").decode(errors="replace"))
    number = _FILE_RANK.search(path.name)
    trace = RankTrace(Tasks.of([_task(node, groups) for node in nodes]), int(number[1]) if number else None)
    ids = np.array(sorted(places), np.uint64)
    by_id = np.array([places[each] for each in sorted(places)])
    trace.after, lost = [], 0
    for node in nodes:
        wanted = _packed(node[5])
        found = np.minimum(ids.searchsorted(wanted), len(ids) - 1)
        trace.after.append(by_id[found[ids[found] == wanted]])
        lost += len(wanted) - len(trace.after[-1])
    if lost:
        trace.notes.append("some dependencies name no node of the trace, and are left out")
    return trace


def _task(node: dict[Any, Any], groups: Groups) -> Task:
    kind, name = node.get(3, 0), intern(node.get(2, b"").decode(errors="replace"))
    duration_us, stream = node.get(7, 0), node.get("stream", node.get("tid"))
    if node.get("is_cpu_op") or kind <= _METADATA:
        return Task("host", 0, duration_us, name, HOST)
    if kind < _SEND:
        if not duration_us and node.get("num_ops"):
            raise InputError(f"the node {quoted(name)} counts operations but has no duration to replay")
        default = "compute" if kind == _COMPUTE else "memory"
        return Task(str(stream or default), 0, duration_us, name, COMPUTE if kind == _COMPUTE else COPY)
    size_bytes, group = node.get("comm_size"), str(node.get("pg_name") or "0")
    if kind == _COLLECTIVE:
        op = _OPS[code] if 0 <= (code := node.get("comm_type", -1)) < len(_OPS) else UNKNOWN_OP
        if group not in groups and group != "0":
            message = f"the ranks of the group {quoted(group)} are not given; add the JSON file of the groups"
            raise InputError(message)
        label = "world" if group == "0" else group
        call = Call(op, size_bytes, 1, label, groups.get(group, ()), is_share=op == "all_gather")
    elif kind in (_SEND, _RECEIVE):
        sends, tag = kind == _SEND, node.get("comm_tag", 0)
        if (peer := node.get("comm_dst" if sends else "comm_src", -1)) < 0:
            raise InputError(f"the node {quoted(name)} names no peer")
        call = Call(TRANSFER, size_bytes, 1, "world", (), peer=peer, sends=sends, receives=not sends, tag=tag)
    else:
        raise InputError(f"the node {quoted(name)} has the unknown type {kind}")
    return Task(str(stream or "communication"), 0, duration_us, name, COMMUNICATION, call=call)


def _groups_in(values: str) -> Groups:
    """The process groups in a metadata node's inputs. Other metadata gives none."""
    with suppress(ValueError, TypeError, KeyError):
        return {str(each["pg_name"]): tuple(map(int, each["ranks"])) for each in json.loads(values[2:-2])}
    return {}


def _node(record: bytes) -> dict[Any, Any]:
    """A node's fields by number, and the attributes that we use by name."""
    node: dict[Any, Any] = {5: b""}
    for number, value in _fields(record):
        if number == 5:
            node[5] += value if isinstance(value, bytes) else _as_varint(value)
        elif number != 10:
            node[number] = value
        elif _ATTRIBUTES.match(value):
            fields = dict(_fields(value))
            name = fields.pop(1).decode()
            node[name] = next((_value(*field) for field in fields.items() if field[0] > 2), 0)
    return node


def _value(number: int, value: Any) -> Any:
    if number in (3, 5):
        return int(np.frombuffer(value, "<f8" if number == 3 else "<f4")[0])
    if number in (15, 17):
        return (value >> 1) ^ -(value & 1)
    if number in (19, 21, 23, 25):
        return int.from_bytes(value, "little", signed=number > 21)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value - 2**64 if value >= 2**63 else value


def _records(content: bytearray) -> Iterator[bytes]:
    at = 0
    while at < len(content):
        length, at = _varint(content, at)
        if at + length > len(content):
            raise InputError(_DAMAGED)
        yield bytes(content[at : (at := at + length)])


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    at, end = 0, len(message)
    while at < end:
        key, at = _varint(message, at)
        if (wire := key & 7) == 0:
            value, at = _varint(message, at)
            yield key >> 3, value
            continue
        length, at = _varint(message, at) if wire == 2 else ({1: 8, 5: 4}.get(wire, end), at)
        if at + length > end:
            raise InputError(_DAMAGED)
        yield key >> 3, message[at : (at := at + length)]


def _varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """The number at this place, and the place after it."""
    if (value := data[at]) < 128:
        return value, at + 1
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, at + count + 1
    raise InputError(_DAMAGED)


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


def _packed(data: bytes) -> Ints:
    values, value, shift = [], 0, 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            values.append(value)
            value = shift = 0
    return np.array(values, np.uint64)
