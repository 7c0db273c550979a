"""The causes that make compute slower than its FLOPs."""

import pandas as pd
import pytest

import sim
from sim.studies.training_accuracy.validate import read_runs
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.calibration import FACTORS
from tests.training_cases import FREE, llama, on_switches, row_of

MODEL = llama(2, 4096, 32, 8, 14336, 1024)
STEADY = {"base": "H100", "layer_launch": "0 us", "scale_loss": 0}


def compute_us(parallel=None, model=MODEL, gpu=STEADY, **keys):
    parallel = parallel or {"dp": 1}
    keys = {"global_batch": parallel.get("dp", 1), "seq_len": 4096, "dp_mode": "all_reduce", **keys}
    return row_of(on_switches(model, parallel, FREE, gpu=gpu, **keys))["compute_us"]


def test_an_unfused_gate_costs_its_extra_passes_over_memory():
    gpu = Accelerator.parse("H100")
    passes, kernels = (5 + 13) - (3 + 5), 2 * (3 - 1)
    expected_us = 2 * gpu.memory_us(passes * 4096 * 14336 * 2, kernels)
    assert compute_us(fused_activation=False) - compute_us() == pytest.approx(expected_us)


@pytest.mark.parametrize("key", ["fused_norm", "fused_rope", "fused_accumulation"])
def test_each_fusion_saves_a_few_per_cent(key):
    assert 1.01 < compute_us(**{key: False}) / compute_us() < 1.25


def test_compilation_fuses_what_torchtitan_does_not():
    assert compute_us(framework="torchtitan") > 1.1 * compute_us(framework="torchtitan", compiled=True)


def test_old_attention_kernels_are_slower_and_most_so_on_hopper():
    def times_us(base):
        kernels = ("native", "flash", "Triton")
        return [compute_us(gpu=STEADY | {"base": base}, seq_len=32768, attention_kernel=k) for k in kernels]

    ampere, hopper = times_us("A100"), times_us("H100")
    assert ampere[0] == ampere[1] < ampere[2] and hopper[0] < hopper[1] < hopper[2]


def test_a_small_layer_takes_as_long_as_the_host_needs_to_launch_it():
    host = STEADY | {"layer_launch": "1 s"}
    assert compute_us(gpu=host) == pytest.approx(2e6, rel=0.02)
    assert compute_us(gpu=STEADY | {"layer_launch": "1 ms"}) == pytest.approx(compute_us(), rel=0.002)


def test_each_doubling_beyond_a_server_slows_the_layers():
    gpu = STEADY | {"scale_loss": "10%"}
    one, server, double, fourfold = (compute_us({"dp": dp}, gpu=gpu) for dp in (1, 8, 16, 32))
    assert server == pytest.approx(one) and fourfold - double == pytest.approx(double - one)
    assert 0.05 < double / one - 1 < 0.1


def test_measured_layer_times_take_no_correction():
    times = {"layer_times": {"forward": "1 us", "head": "1 us", "optimizer": "1 us"}, "gpu": "H100"}
    stack = {"format": 1, "products": 2, "launches": 3}
    assert compute_us({"dp": 64}, **times, calibration=stack, power_limit_w=300) == pytest.approx(8)


def test_a_power_limit_slows_only_below_the_rated_power():
    assert compute_us(power_limit_w=900) == compute_us() < compute_us(power_limit_w=175) < 2 * compute_us()
    with pytest.raises(sim.InputError, match=r"power_limit_w.*not known"):
        compute_us(gpu="a2", power_limit_w=300)


def test_a_rows_flags_give_its_fusions_and_its_window():
    row = {"model": MODEL, "gpu": "a2", "global_batch": 1, "seq_len": 8192, "recompute": "none"}
    flags = [{}, {"use-fused-swiglu": True, "sliding-window": "1024"}]
    plain, listed = (run.job for run in read_runs(pd.DataFrame([row | {"options": one} for one in flags]))[1])
    assert plain.unfused == {"loss", "accumulation"} and listed.unfused == {"loss", "rope"}
    assert listed.model.window_tokens == 1024 and listed.model.parameters == plain.model.parameters


@pytest.mark.parametrize("keys", [{}, {"virtual_stages": 2, "overlap": ["pp", "dp"]}])
def test_a_stack_that_is_slower_in_everything_takes_that_much_longer(keys):
    def row(**more):
        model, sizes = MODEL | {"num_hidden_layers": 4}, {"tp": 2, "pp": 2, "dp": 2}
        return row_of(on_switches(model, sizes, gpu="H100", global_batch=64, seq_len=1024, **keys, **more))

    plain, slow = row(), row(calibration={"format": 1, **dict.fromkeys(FACTORS, 1.5)})
    for column in ("time_us", "compute_us", "exposed_tp_us"):
        assert slow[column] == pytest.approx(1.5 * plain[column], rel=0.01)
