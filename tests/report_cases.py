"""Reading a report's page back."""

import html
import json
import re
from pathlib import Path

import pytest

import sim


def ran(scenario, out="a.parquet"):
    sim.run(scenario, out=out, jobs=1)
    return out


class Page:
    def __init__(self, *files, **options):
        sim.report(files[0] if len(files) == 1 else files, "page.html", **options)
        self.body = Path("page.html").read_text("utf-8").partition("\n<body>\n")[2]
        charts = iter(json.loads(re.search(r'id="charts">(.*?)</script>', self.body)[1]))
        self.text = html.unescape(" ".join(re.findall(r"<p>(.*?)</p>", self.body)))
        self.facts = {
            name: [
                html.unescape(re.sub("<.*?>", "", cell))
                for cell in re.findall("<td.*?>(.*?)</td>", cells, re.S)
            ]
            for name, cells in re.findall("<tr><th>(.*?)</th>(.*?)</tr>", self.body, re.S)
        }
        self.charts = {
            html.unescape(re.search("<h2>(.*?)</h2>", section)[1]): next(charts)
            for section in re.findall(r"<section>(.*?)</section>", self.body, re.S)
            if "<figure>" in section
        }

    def values(self, heading):
        return self.charts[heading]["data"]["values"]

    def panels(self, heading):
        return [panel["data"]["values"] for panel in self.charts[heading]["vconcat"]]


@pytest.fixture(autouse=True)
def fresh_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
