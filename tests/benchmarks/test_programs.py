"""The cost of proving and timing users' algorithms, and of a tuner's export."""

from itertools import count
from pathlib import Path

import pytest

import sim
from tests.collectives.algorithms.programs import test_msccl, test_plugin
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401


@pytest.mark.benchmark(group="users' algorithms")
def test_the_manuals_plug_in_on_256_ranks(benchmark):
    test_plugin.load_rings()
    assert benchmark.pedantic(lambda: test_plugin.row("rings", (8, 32)), rounds=3).status == "ok"


@pytest.mark.benchmark(group="users' algorithms")
def test_a_schedule_file_of_8128_steps(benchmark):
    text, rounds = test_msccl.ring(64), count()

    def run():  # Each round has another text, so that no proof is reused.
        Path("a.xml").write_text(f"{text}<!-- {next(rounds)} -->")
        return sim.run(test_msccl.scenario(64))

    assert benchmark.pedantic(run, rounds=3).status[0] == "ok"


@pytest.mark.benchmark(group="tune --export")
@pytest.mark.parametrize(("form", "preset"), [("nccl-tuner", "dgx-h100"), ("hccl-tuner", "atlas-950")])
def test_rules_for_1024_ranks(benchmark, omnipipe, form, preset):  # noqa: F811
    file = saved(
        {"cluster": {"preset": preset, "nodes": 128}, "collective": {"op": "all_reduce", "size": "1 GiB"}}
    )
    assert (
        benchmark.pedantic(
            lambda: omnipipe("tune", file, "--export", form, "--out", "rules"), rounds=1
        ).status
        == 0
    )
