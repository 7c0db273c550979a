"""Saving charts as an HTML page that works offline, or as an SVG or PNG picture.

Vega reads dots and brackets in a field's name as a path, so give the data plain column names and put users'
text only in cells and titles.
"""

import json
import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from sim.base.errors import InputError, quoted
from sim.base.outputs import Kind, Output, head_of
from sim.results.renderer import page_script, picture, why_no_picture

Chart = Mapping[str, Any]
"""A Vega-Lite specification with its data inline."""

COLOURS = (
    *("#2f6fde", "#e8833a", "#1f9e89", "#c5458a", "#7d5fd3"),
    *("#b39b00", "#3fb1d9", "#d1453b", "#6b8e23", "#8a6d5a"),
)
GREY, INK = "#6b7280", "#1f2937"

_FORMATS = {".html": "html", ".htm": "html", ".svg": "svg", ".png": "png"}
_THEME = {
    "font": "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif",
    "background": "white",
    "padding": 12,
    "view": {"stroke": None},
    "range": {"category": COLOURS},
    "mark": {"color": COLOURS[0]},
    "title": {"anchor": "start", "color": INK, "fontSize": 14, "subtitleColor": GREY, "offset": 12},
    "axis": {"gridColor": "#eceef1", "domainColor": "#c9ced6", "tickColor": "#c9ced6", "titlePadding": 8}
    | {"labelColor": GREY, "labelFontSize": 11, "labelLimit": 560, "labelPadding": 4}
    | {"titleColor": INK, "titleFontSize": 12, "titleFontWeight": "normal"},
    "legend": {"labelColor": INK, "labelFontSize": 12, "labelLimit": 320, "titleColor": GREY}
    | {"symbolOpacity": 1},
    "header": {"labelColor": INK, "labelFontSize": 12, "titleColor": GREY},
}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Vega groups rows in plain JavaScript objects, and fails on a name that every such object inherits.
_INHERITED = re.compile(r"__\w+__|constructor|valueOf|to(Locale)?String|\w+(Property|PrototypeOf|Enumerable)")
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'unsafe-inline' 'unsafe-eval'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 {font}; color: {ink}; background: #f4f5f7; }}
body {{ margin: 0 auto; padding: 24px; max-width: 1120px; }}
h1 {{ font-size: 26px; margin: 8px 0 4px; }}
h2 {{ font-size: 18px; margin: 0 0 2px; }}
h1, h2, p {{ overflow-wrap: anywhere; }}
p {{ color: {grey}; margin: 2px 0; }}
section {{ background: white; border: 1px solid #e3e6ea; border-radius: 8px; }}
section {{ margin: 18px 0; padding: 18px 22px; }}
table {{ border-collapse: collapse; width: 100%; margin: 8px 0; }}
th, td {{ border-top: 1px solid #eceef1; padding: 6px 14px 6px 0; text-align: left; vertical-align: top; }}
th {{ width: 7em; }}
th[scope=col] {{ width: auto; }}
td i {{ color: {grey}; }}
td {{ white-space: pre-line; overflow-wrap: anywhere; }}
figure {{ margin: 10px 0 0; }}
figure svg {{ max-width: 100%; height: auto; }}
</style>
<script>{library}</script>
</head>
<body>
<h1>{title}</h1>
{body}
<script type="application/json" id="charts">{charts}</script>
<script>
JSON.parse(document.getElementById("charts").textContent).forEach((chart, index) =>
  vegaEmbed(`#chart-${{index}}`, chart, {{renderer: "svg", actions: false}}).catch(console.error));
// In a notebook the page is in a frame, which takes its height.
if (window.frameElement) new ResizeObserver(() =>
  frameElement.style.height = `${{document.documentElement.offsetHeight}}px`).observe(document.body);
</script>
</body>
</html>
"""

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


class Section(NamedTuple):
    """A chart with its heading and the notes on how to read it. Some have only notes, or a table."""

    heading: str
    notes: Sequence[str]
    chart: Chart | None
    table: Sequence[Sequence[str]] = ()
    """Rows that start with their names. One without a name heads the columns; a short one holds for all."""


def format_of(path: Path) -> str:
    """`html`, `svg` or `png`, by the suffix. Call it to refuse what cannot be drawn, before any work."""
    if (kind := _FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"cannot draw a chart as {quoted(path.name)}; end the name in .html, .svg or .png")
    if kind != "html" and (reason := why_no_picture()):
        raise InputError(reason)
    return kind


def save_chart(chart: Chart, output: Output) -> None:
    """Replace the file, atomically, in the format that its suffix names."""
    kind = format_of(output.path)
    if kind == "html":
        save_page(page_of(output.path.stem, [Section("", [], chart)]), output)
    else:
        _write(output, picture(_specification(chart), kind))


def save_page(page: str, output: Output) -> None:
    """Replace the file, atomically."""
    _write(output, page.encode())


def page_of(title: str, sections: Sequence[Section]) -> str:
    """A page that holds its own data and scripts."""
    body, charts = list[str](), list[Any]()
    for section in sections:
        body += ["<section>", _tag("h2", section.heading), *_table(section.table)]
        body += [_tag("p", note) for note in section.notes]
        if section.chart is not None:
            body.append(f'<figure><div id="chart-{len(charts)}"></div></figure>')
            charts.append(_specification(section.chart))
        body.append("</section>")
    return _PAGE.format(
        title=escape(_printable(title)),
        font=_THEME["font"],
        ink=INK,
        grey=GREY,
        library=page_script(),
        body="\n".join(body),
        # Without a "<", nothing in the data can end the script element.
        charts=json.dumps(charts, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    lines, columns = [], max(map(len, rows), default=0)
    for name, *cells in rows:
        start, end = (f'td colspan="{columns - len(cells)}"', "td") if name else ('th scope="col"', "th")
        texts = ["\n".join(escape(_printable(line)) for line in cell.split("\n")) for cell in cells]
        shared = "<i>the same: </i>" * (len(cells) < columns - 1)
        row = "".join(f"<{start}>{shared}{text}</{end}>" for text in texts)
        lines.append(f"<tr><th>{escape(_printable(name))}</th>{row}</tr>")
    return ["<table>", *lines, "</table>"] if rows else []


def _specification(chart: Chart) -> dict[str, Any]:
    specification = {**_printable(chart), "config": _THEME | chart.get("config", {})}
    specification["config"]["view"] = {"stroke": None} | specification["config"]["view"]
    return specification


def _printable(value: Any) -> Any:
    """The value, with the characters that XML forbids escaped in every string within."""
    if isinstance(value, str):
        value += "\u200b" if _INHERITED.fullmatch(value) else ""
        return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], value)
    if isinstance(value, Mapping):
        return {_printable(key): _printable(inner) for key, inner in value.items()}
    return [_printable(inner) for inner in value] if isinstance(value, list | tuple) else value


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(_printable(text))}</{name}>" if text else ""


def _write(output: Output, content: bytes) -> None:
    output.write(marked(content, format_of(output.path), output.kind))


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
