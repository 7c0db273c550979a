"""From files and folders to a trace."""

import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from sim.base.errors import InputError, refuse_past_limit
from sim.base.garbage import rare_collections
from sim.traces.ascend import rank as ascend
from sim.traces.chakra import Groups, read_chakra
from sim.traces.files import Files, head_of, reading
from sim.traces.formats import ASCEND, CHAKRA, JSON, KERNELS, LOG, PYTORCH, content_of
from sim.traces.kineto import read_kineto
from sim.traces.matching import match_ranks
from sim.traces.trace import RankTrace, Trace

MAX_FILES = 100_000
MAX_TASKS = 20_000_000

_NOT_A_TRACE = "a trace of PyTorch's profiler, of Ascend's profiler or of Chakra"
_TRACE_SUFFIXES = (".json", ".gz", ".et")

Source = tuple[str, Path, bool]
"""What a file or a folder holds, its path, and whether the user named it."""


@rare_collections()
def read_trace(paths: Sequence[Path]) -> Trace:
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path)))
    files, ranks, digests, formats = Files(), [], [], {}
    groups = _chakra_groups(sources, files) if any(source[0] == CHAKRA for source in sources) else {}
    shared_digest, tasks = files.take_digest(), 0
    for content, path, is_named in sources:
        with reading(path):
            trace = None if content == JSON and groups else _read(content, path, files, groups)
            if trace is None and is_named and not groups:
                raise InputError(f"this JSON has no traceEvents; expected {_NOT_A_TRACE}")
        if trace:
            trace.file = str(path)
            ranks.append(trace)
            digests.append(f"{trace.rank or 0}:".encode() + files.take_digest())
            formats[{JSON: PYTORCH, PYTORCH: PYTORCH, CHAKRA: CHAKRA}.get(content, ASCEND)] = path
            tasks += len(trace.tasks)
            refuse_past_limit(tasks, MAX_TASKS, "tasks", "give fewer ranks or steps", file=str(path))
    if not ranks:
        raise InputError(f"found no file that is {_NOT_A_TRACE}", file=str(paths[0]))
    if len(formats) > 1:
        (first, one), (second, other), *_ = formats.items()
        raise InputError(f"this is a {second} trace, and {one} a {first} one; give one job", file=str(other))
    whole = match_ranks(next(iter(formats)), ranks)
    whole.digest = sha256(b"".join([shared_digest, *sorted(digests)])).hexdigest()[:24]
    return whole


def _read(content: str, path: Path, files: Files, groups: Groups) -> RankTrace | None:
    if content == CHAKRA:
        return read_chakra(path, files, groups)
    if content in (PYTORCH, JSON):
        return read_kineto(path, files)
    if content == ASCEND:
        return ascend.read_ascend(path, files, {})
    return ascend.read_ascend(path.parent, files, {content: path})


def _sources(path: Path) -> Iterator[Source]:
    with reading(path):
        if path.is_dir():
            yield from _sources_in(path)
        elif not path.is_file():
            raise InputError("there is no such file or folder")
        elif content := content_of(path):
            yield content, path, True
        else:
            raise InputError(f"this is not {_NOT_A_TRACE}" if head_of(path).strip() else "the file is empty")


def _sources_in(top: Path) -> Iterator[Source]:
    """Files of other kinds are passed over, but not one that may be a rank's and is empty or damaged."""
    count, seen = 0, set()
    for name, folders, names in os.walk(top, onerror=_raise, followlinks=True):
        folder, count = Path(name), count + len(names) + 1
        refuse_past_limit(count, MAX_FILES, "files", "name the folder of the profile itself")
        folders[:] = sorted(each for each in folders if not each.startswith((".", "__MACOSX")))
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        if ascend.OUTPUT_FOLDER in folders:
            folders[:] = [ascend.OUTPUT_FOLDER]
        elif folder.name == ascend.OUTPUT_FOLDER or {n.removesuffix(".gz") for n in names} & {KERNELS, LOG}:
            folders.clear()
            yield ASCEND, folder, False
        else:
            for path in sorted(folder / each for each in names if not each.startswith(".")):
                with reading(path):
                    if path.is_file() and (content := content_of(path)):
                        yield content, path, False
                    elif path.suffix in _TRACE_SUFFIXES and not (path.is_file() and head_of(path).strip()):
                        raise InputError("the file is empty")


def _raise(error: OSError) -> None:
    raise error


def _chakra_groups(sources: Sequence[Source], files: Files) -> Groups:
    """The groups in a JSON file of the form {"1": [0, 2]}, which may lie beside Chakra's files."""
    groups: dict[str, tuple[int, ...]] = {}
    for path in (path for content, path, _ in sources if content == JSON):
        found: dict[str, Any] = files.json(path, dict[str, Any])
        lists = [ranks for ranks in found.values() if isinstance(ranks, list)]
        if len(lists) == len(found) and all(type(rank) is int for ranks in lists for rank in ranks):
            groups |= {name: tuple(ranks) for name, ranks in found.items()}
        else:
            files.forget_last()
    return groups
