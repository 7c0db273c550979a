"""vl-convert, run in a process of its own.

To draw a picture, its JavaScript engine reserves 64 GiB of addresses, and aborts the process if a limit
forbids that. Packing the scripts of a page starts no engine.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_ENGINE_GIB = 65
# Only with a snippet of ours does vl-convert pack the scripts without starting its engine.
_SNIPPET = "window.vegaEmbed = vegaEmbed;"
_PROGRAM = """
import contextlib, json, sys
with contextlib.suppress(ImportError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.path, function, arguments = json.load(sys.stdin)
import vl_convert
content = getattr(vl_convert, function)(**arguments)
sys.stdout.buffer.write(content.encode() if isinstance(content, str) else content)
"""


class DrawingError(ChildProcessError):
    """The renderer could not do its work on this machine."""


@cache
def page_script() -> str:
    """Vega, Vega-Lite and `vegaEmbed`, as one script."""
    return _call("javascript_bundle", "the page", snippet=_SNIPPET).decode()


def picture(specification: Mapping[str, Any], file_format: str) -> bytes:
    """A Vega-Lite chart as an `svg` or a `png`."""
    scale = {"scale": 2} if file_format == "png" else {}
    function = f"vegalite_to_{file_format}"
    return _call(function, "the picture", vl_spec=specification, allowed_base_urls=[], **scale)


def why_no_picture() -> str | None:
    """The reason, if this process has a limit under which no picture can be drawn."""
    with suppress(ImportError):
        import resource

        limit_bytes, _ = resource.getrlimit(resource.RLIMIT_AS)
        if 0 <= limit_bytes < _ENGINE_GIB << 30:
            return (
                f"a picture needs {_ENGINE_GIB} GiB of address space, and `ulimit -v` allows "
                f"{limit_bytes / 2**30:.3g} GiB; write an .html page instead"
            )
    return None


def _call(function: str, what: str, **arguments: Any) -> bytes:
    request = json.dumps([[str(folder) for folder in sys.path if folder], function, arguments])
    done = subprocess.run([sys.executable, "-P", "-c", _PROGRAM], input=request.encode(), capture_output=True)
    if done.returncode == 0:
        return done.stdout
    lines = [line.strip("# ") for line in done.stderr.decode(errors="replace").splitlines()]
    causes = [line for line in lines if "error" in line.lower() or "memory" in line.lower()]
    cause = causes[0][:160] if causes else f"exit status {done.returncode}"
    remedy = "" if function == "javascript_bundle" else "; write an .html page instead"
    raise DrawingError(f"the renderer could not make {what} ({cause}){remedy}")
