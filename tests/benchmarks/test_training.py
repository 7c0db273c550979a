"""One training iteration, from the scenario's keys to its row."""

import pytest

from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.training_cases import GPT_175B, LLAMA_405B, MIXTRAL, on_preset

OVERLAPPED = {"overlap": ["tp", "pp", "dp"]}
SLOW_LINK = {"faults": {"slow_links": [{"ranks": [17], "factor": 0.5}]}}


def gpt_175b(preset, **keys):
    """On 1,024 ranks: 96 micro-batches through 8 stages."""
    keys = {"global_batch": 1536, "seq_len": 2048, **keys}
    return on_preset(preset, 128, GPT_175B, {"tp": 8, "pp": 8}, **keys)


def llama_405b(preset, **keys):
    """On 16,384 ranks: 16 micro-batches through 16 stages."""
    keys = {"global_batch": 2048, "seq_len": 8192, "recompute": "full", **keys}
    return on_preset(preset, 2048, LLAMA_405B, {"tp": 8, "pp": 16}, **keys)


CASES = {
    "175b": gpt_175b("dgx-a100"),
    "175b-atlas": gpt_175b("atlas-a2"),
    "175b-interleaved": gpt_175b("dgx-a100", virtual_stages=3),
    "175b-interleaved-overlapped": gpt_175b("dgx-a100", virtual_stages=3, **OVERLAPPED),
    "175b-interleaved-overlapped-atlas": gpt_175b("atlas-a2", virtual_stages=3, **OVERLAPPED),
    "405b": llama_405b("dgx-h100"),
    "405b-atlas": llama_405b("atlas-a2"),
    "405b-interleaved-overlapped": llama_405b("dgx-h100", virtual_stages=8, **OVERLAPPED),
    "405b-slow-link": llama_405b("dgx-h100") | SLOW_LINK,
    "405b-slow-link-atlas": llama_405b("atlas-a2") | SLOW_LINK,
    "405b-slow-link-interleaved-overlapped": llama_405b("dgx-h100", virtual_stages=8, **OVERLAPPED)
    | SLOW_LINK,
    "mixtral": on_preset(
        "atlas-a2", 32, MIXTRAL, {"tp": 2, "pp": 4, "ep": 8}, global_batch=1024, seq_len=4096
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_iteration(benchmark, name):
    row = benchmark.pedantic(lambda: measure(Scenario.parse(CASES[name])), rounds=3)
    assert 0.1 < row["mfu"] < 0.8
