from decimal import Decimal

import pytest

from sim.base.columns import match_columns
from sim.base.errors import InputError
from sim.base.tables import read_table
from sim.studies.training_accuracy.runs import CONFIGURATION_KEYS, configuration_of
from sim.workloads.gradients.profile import read_profile


def profile(tmp_path, header):
    path = tmp_path / "profile.csv"
    path.write_text(f"My model\n{header}\na,4096,1.5\nb,8192,2.25\n")
    return read_profile(path)


@pytest.mark.parametrize(
    ("column", "us"),
    [
        *[("ready_us", 1), ("Ready (µs)", 1), ("ready_usec", 1), ("ready_ms", 1e3), ("READY [MS]", 1e3)],
        *[("readyMs", 1e3), ("ready in milliseconds", 1e3), ("ready_s", 1e6), ("ready_ns", 1e-3)],
    ],
)
def test_a_time_is_read_in_the_unit_of_its_column(tmp_path, column, us):
    assert profile(tmp_path, f"name,bytes,{column}").ready_us == pytest.approx((1.5 * us, 2.25 * us))


@pytest.mark.parametrize(
    "column",
    ["ready", "raedy_us", "redy_ms", "ready_time", "ready_at_ms", "grad_ready_us", "ready_min", "readyms"],
)
def test_a_near_miss_is_refused_by_name(tmp_path, column):
    with pytest.raises(InputError, match=rf"profile.csv:2: {column}: did you mean 'ready_us'"):
        profile(tmp_path, f"name,bytes,{column}")


@pytest.mark.parametrize("column", ["norm", "dtype", "numel", "shape", "layer", "ready_order", "size_mb"])
def test_a_column_that_resembles_nothing_absent_is_free(tmp_path, column):
    assert profile(tmp_path, f"name,bytes,{column}").ready_us is None


@pytest.mark.parametrize("column", ["size_mb", "MiB", "btyes", "size"])
def test_a_near_miss_of_a_required_column_is_named(tmp_path, column):
    with pytest.raises(InputError, match=rf"csv:2: .*'{column}' is not read as bytes"):
        profile(tmp_path, f"name,{column},ready_us")


def test_a_required_column_may_be_in_another_unit(tmp_path):
    (tmp_path / "t.csv").write_text("op;Time (ms)\nx;0,07\ny;soon\n")
    assert read_table(tmp_path / "t.csv", ["time_us"])[0].number("time_us") == 70
    with pytest.raises(InputError, match=r":3: Time \(ms\): expected a number"):
        read_table(tmp_path / "t.csv", ["time_us"])[1].number("time_us")


def test_the_own_unit_wins_and_two_others_are_refused():
    assert match_columns(["time_ms", "time_us"], ["time_us"]) == {"time_us": (1, Decimal(1))}
    with pytest.raises(InputError, match="'time_ms' and 'time_s'"):
        match_columns(["time_ms", "time_s"], ["time_us"])


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *[("recomptue", "recompute"), ("recomputation", "recompute"), ("recompute_granularity", "recompute")],
        *[("micro_batch_size", "micro_batch"), ("flash_attn", "flash_attention"), ("tp_size", "tp")],
        *[
            ("sequence_length", "seq_len"),
            ("num_virtual_stages", "virtual_stages"),
            ("tensor-model-parallel-size", "tp"),
        ],
        *[("node_network_GB_per_s", "node_network_gbps"), ("node_network_GBps", "node_network_gbps")],
        *[("node_network", "node_network_gbps"), ("sequence_parallelism", "sequence_parallel")],
    ],
)
def test_a_near_miss_in_a_run_is_refused_unless_the_key_is_there_too(name, key):
    with pytest.raises(InputError, match=rf"^{name}: did you mean '{key}'"):
        configuration_of({name: 1})
    assert configuration_of({name: 1, key: 2}) == {key: 2}


@pytest.mark.parametrize("key", [key for key in CONFIGURATION_KEYS if len(key) > 4])
def test_every_dropped_or_swapped_letter_is_noticed(key):
    for at in range(len(key) - 1):
        for name in (key[:at] + key[at + 1 :], key[:at] + key[at + 1] + key[at] + key[at + 2 :]):
            if name.replace("_", "") == key.replace("_", ""):
                assert configuration_of({name: 1}) == {key: 1}
            else:
                with pytest.raises(InputError, match=key):
                    configuration_of({name: 1})


def test_the_other_keys_of_a_run_are_free():
    names = "id notes cpus gpu_hours tp_time_s mfu tokens_per_s_per_gpu nodes step source"
    assert configuration_of(dict.fromkeys(names.split(), 1) | {"Micro Batch": 2}) == {"micro_batch": 2}
