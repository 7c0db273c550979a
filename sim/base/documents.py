"""YAML documents that remember the line of each key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.base.units import MIB, format_size

MAX_DOCUMENT_BYTES = 16 * MIB
MAX_DEPTH = 32


class Document:
    """YAML 1.2, as plain data. Duplicate keys are refused, and no tag can name code."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._lines: dict[tuple[str, ...], int] = {}
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        yaml.composer.warn_double_anchors = False
        try:
            root = yaml.compose(text)
            if root is not None and self._expanded_bytes(root, (), {}) > MAX_DOCUMENT_BYTES:
                limit = format_size(MAX_DOCUMENT_BYTES)
                raise InputError(
                    f"with its aliases expanded the file is past the limit of {limit}", file=file
                )
            self.data: Any = root and yaml.constructor.construct_document(root)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = str(error.problem).partition("\n")[0].partition(" with value")[0][:200]
            hint = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
            raise InputError(
                f"not valid YAML: {problem}{hint}", file=file, line=mark and mark.line + 1
            ) from None
        except InputError:
            raise
        except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
            # The constructor lets Python's own errors through, for a date such as 2027-13-45 or a false tag.
            raise InputError(f"not valid YAML: {str(error).splitlines()[0][:200]}", file=file) from None

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls(read_text(path, MAX_DOCUMENT_BYTES), str(path))

    def line_of(self, path: Sequence[str]) -> int | None:
        """The line of the key, or else of the nearest one around it."""
        found = (self._lines.get(tuple(path[:length])) for length in range(len(path), 0, -1))
        return next((line for line in found if line), None)

    def _expanded_bytes(self, node: Node, path: tuple[str, ...], known: dict[int, int | None]) -> int:
        """Also notes lines. Each node is walked once, however many aliases name it."""
        if isinstance(node, ScalarNode):
            return len(node.value) + 2
        if id(node) not in known:
            known[id(node)], total = None, 2
            for index, entry in enumerate(node.value):
                key, value = entry if isinstance(node, MappingNode) else (None, entry)
                if key is not None and not isinstance(key, ScalarNode):
                    raise InputError(
                        "a key must be a plain name", file=self.file, line=key.start_mark.line + 1
                    )
                inner = (*path, str(index) if key is None else key.value)
                self._lines[inner] = (key or value).start_mark.line + 1
                total += len(inner[-1]) + self._expanded_bytes(value, inner, known)
            known[id(node)] = total
        if (size_bytes := known[id(node)]) is None:
            message = f"the anchor {quoted(node.anchor)} contains itself"
            raise InputError(message, file=self.file, line=node.start_mark.line + 1)
        return size_bytes
