"""The marks by which we know our own pages and pictures."""

from pathlib import Path
from zlib import crc32

from sim.base.outputs import Kind, head_of

# In each format the mark follows the part that must come first.
_PNG_HEADER_BYTES = 33
_HTML_ANCHOR = b'<meta charset="utf-8">\n'

# Version 0.1.0 wrote no mark. Its pages and SVG pictures hold all the parts of one of these lists.
_UNMARKED = (
    (
        b'<!DOCTYPE html>\n<html lang="en">\n<head>\n' + _HTML_ANCHOR + b'<meta name="viewport"',
        b"figure svg { max-width: 100%; height: auto; }",
        b'<script type="application/json" id="charts">',
    ),
    (
        b'<svg xmlns="http://www.w3.org/2000/svg"',
        b'class="mark-group role-frame root"',
        b'font-family="Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif" font-size="14px" '
        b'font-weight="bold" fill="#1f2937"',
    ),
)
_UNMARKED_VALIDATION_TITLE = b"Measured (dots) and predicted (lines)"

REPORT: Kind = Kind("a report that omnipipe wrote", lambda path: _kind_of(path) is REPORT)
VALIDATION_CHART: Kind = Kind(
    "a chart that `omnipipe validate` wrote", lambda path: _kind_of(path) is VALIDATION_CHART
)

_GENERATORS = {REPORT: b"omnipipe report", VALIDATION_CHART: b"omnipipe validate"}


def marked(content: bytes, file_format: str, kind: Kind) -> bytes:
    """An `html` page, or an `svg` or `png` picture, with the mark of its kind."""
    if file_format == "png":
        at = _PNG_HEADER_BYTES
    else:
        anchor = _HTML_ANCHOR if file_format == "html" else b">"
        at = content.index(anchor) + len(anchor)
    return content[:at] + _marks(kind)[file_format] + content[at:]


def _marks(kind: Kind) -> dict[str, bytes]:
    generator = _GENERATORS[kind]
    chunk = b"tEXtSoftware\0" + generator
    return {
        "html": b'<meta name="generator" content="%s">\n' % generator,
        "svg": b"<metadata>%s</metadata>" % generator,
        "png": (len(chunk) - 4).to_bytes(4) + chunk + crc32(chunk).to_bytes(4),
    }


def _kind_of(path: Path) -> Kind | None:
    content = head_of(path)
    # The place of a mark counts too: a page of somebody else may hold a picture of ours.
    start = content.partition(b">")[2] if content.startswith(b"<svg") else content
    for kind in _GENERATORS:
        marks = _marks(kind)
        if (
            _HTML_ANCHOR + marks["html"] in content[:200]
            or start.startswith(marks["svg"])
            or (content.startswith(b"\x89PNG") and marks["png"][4:-4] in content[:100])
        ):
            return kind
    if any(content.startswith(first) and all(part in content for part in rest) for first, *rest in _UNMARKED):
        return VALIDATION_CHART if _UNMARKED_VALIDATION_TITLE in content else REPORT
    return None
