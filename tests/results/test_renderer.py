"""Drawing under a limit on memory."""

import subprocess
import sys

import pytest

from sim.results import renderer

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
import sim
from sim.results import renderer

rows = sim.run({"cluster": {"preset": "dgx-a100", "nodes": 2}, "collective": {"op": "all_reduce", "size": 8}})
sim.report(rows, "a.html")
for draw in (lambda: sim.report(rows, "a.png"), lambda: renderer.picture({"mark": "bar"}, "svg")):
    try:
        draw()
    except (sim.InputError, renderer.DrawingError) as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit that the system enforces")
def test_under_8_gb_a_page_is_made_and_a_picture_is_refused_in_one_line(tmp_path):
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    refusal, *crash = done.stdout.splitlines()
    assert "`ulimit -v` allows 7.45 GiB" in refusal and len(crash) <= 1 and not done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]
    assert renderer.page_script() in (tmp_path / "a.html").read_text("utf-8")
