"""One bar for a whole command, which never mixes with its output."""

import io
import sys
from threading import Event

from sim.cli import bar
from sim.cli.progress import Progress
from sim.studies.progress import in_parts, watched


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.drawn = Event()

    def isatty(self):
        return True

    def write(self, text):
        if "#" in text:
            self.drawn.set()
        return super().write(text)

    def screen(self):
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return lines


def test_a_job_that_reports_nothing_gets_a_bar_which_leaves_no_trace(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(bar, "_QUIET_S", 0)
    monkeypatch.setattr(bar, "_REDRAW_S", 0.01)
    monkeypatch.setattr(bar, "columns_of", lambda _: 80)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    with bar.Bar().shown():
        assert terminal.drawn.wait(30)
        print("result")
        terminal.drawn.clear()
        assert terminal.drawn.wait(30)
    assert "working for" in terminal.getvalue()
    assert terminal.screen() == ["result", ""]


def test_the_parts_of_a_job_fill_one_bar():
    progress = Progress()
    shares = [bar.BAR.state[0] for _ in in_parts("ab", progress) for _ in watched("xy", progress)]
    progress.close()
    assert shares == [0, 0.25, 0.5, 0.75]
