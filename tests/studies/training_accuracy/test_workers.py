import pandas as pd

from sim.studies.training_accuracy import workers
from sim.studies.training_accuracy.validate import read_runs
from sim.workloads.training.calibration import Calibration
from tests.training_cases import llama


def test_a_worker_finds_the_same_times_and_leaves_faults_to_the_caller(monkeypatch):
    monkeypatch.setattr(workers, "RUNS_FOR_A_WORKER", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    row = {"model": llama(2, 1024, 16, 8, 4096), "gpu": "H100", "tp": 2, "global_batch": 2, "seq_len": 512}
    faulty = row | {"gpu": "a2", "power_limit_w": 300, "micro_batch": 1, "recompute": "none"}
    runs = read_runs(pd.DataFrame([row, faulty]))[1]
    runs.append(runs[0].calibrated(Calibration(format=1, launches=2)))
    with workers.early_times(runs) as futures:
        assert [future.result(120) for future in futures] == [runs[0].time_s(), None, runs[2].time_s()]
