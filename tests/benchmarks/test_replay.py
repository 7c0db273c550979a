import time
import tracemalloc

import pytest

from sim.scenario.study import Study
from sim.studies.point import measure
from tests.trace_cases import SAMPLES, switch, write_ddp

LARGEST = SAMPLES / "kineto/per-tensor-allreduce-rank1-of-2"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="the samples are not here")


def replay(trace, **sections):
    return measure(Study({"replay": {"trace": trace}, **sections}).scenario(0))


@needs_samples
def test_the_largest_sample_by_command(time_command, tmp_path):
    time_command("run", str(LARGEST), "--out", str(tmp_path / "result.parquet"))


@needs_samples
def test_a_further_point_of_the_largest_sample(benchmark):
    study = Study({"replay": {"trace": LARGEST}, "sweep": {"replay.transfer_scale": [1, 2]}})
    measure(study.scenario(0))
    assert benchmark(measure, study.scenario(1))["collectives"] == 404


@pytest.mark.parametrize("sections", [{}, {"cluster": switch(1024)}], ids=["measured", "1024 ranks"])
def test_ten_times_the_events(tmp_path, tables, sections):
    times_s = []
    for steps in (500, 5000):
        trace, each_s = write_ddp(tmp_path / str(steps), steps=steps), []
        for _ in range(3):
            start_s = time.process_time()
            replay(trace, **sections)
            each_s.append(time.process_time() - start_s)
        times_s.append(min(each_s))
    row = {"simulated": bool(sections), "500 steps (s)": times_s[0], "5,000 steps (s)": times_s[1]}
    tables["Replay, growth"].append(row | {"ratio": times_s[1] / times_s[0]})


@needs_samples
def test_memory_of_the_largest_sample(tables):
    tracemalloc.start()
    replay(LARGEST)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tables["Replay, memory"].append(
        {"peak (MiB)": peak_bytes / 2**20, "of the file": peak_bytes / 53_733_385}
    )
    assert peak_bytes < 3 * 53_733_385
