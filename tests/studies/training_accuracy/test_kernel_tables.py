import numpy as np
import pandas as pd
import pytest

from sim.studies.training_accuracy.kernel_tables import curve_errors, fit_curve, ideal_us
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.efficiency import KERNEL_CURVES, KernelCurve
from tests.reference import DATA, SHARED


@pytest.mark.parametrize("kind", ["matmul", "attention"])
def test_the_built_in_curves_describe_the_tables(kind):
    name = f"training-more/kernels_{kind}.csv"
    for path in filter(lambda path: path.exists(), (DATA / name, SHARED / "reference" / name)):
        for (gpu, dtype), kernels in pd.read_csv(path).groupby(["gpu", "dtype"]):
            curve = KERNEL_CURVES[Accelerator.parse(gpu).family]["fp8" if dtype == "fp8" else kind]
            own, best = (np.abs(curve_errors(one, kernels)).mean() for one in (curve, fit_curve(kernels)))
            assert own < min(best + 0.02, 0.16), (gpu, dtype)


def test_a_curve_fitted_to_half_of_another_parts_products_predicts_the_rest():
    kernels = pd.read_csv(DATA / "training/matmul_h200.csv").assign(gpu="H200", dtype="bf16")
    assert np.abs(curve_errors(fit_curve(kernels[::2]), kernels[1::2])).mean() < 0.2


def test_an_accelerator_with_a_curves_numbers_gives_the_curves_times():
    (launch_us, efficiency, _), attention = (KERNEL_CURVES["H100"][kind] for kind in ("matmul", "attention"))
    figures = {"kernel": f"{launch_us} us", "matmul_efficiency": efficiency}
    gpu = Accelerator.parse({"base": "H100", **figures, "attention_efficiency": attention.efficiency})
    shape = {"gpu": "H100", "dtype": "bf16", "batch": 2, "seq_len": 512, "heads": 8, "kv_heads": 8}
    time_us = gpu.attention_us(2 * 1024 * 512 * 8 * 128, 4 * 1024 * 8 * 128 * 2, 128)
    assert curve_errors(attention, pd.DataFrame([shape | {"head_dim": 128, "time_us": time_us}])) == (
        pytest.approx([0], abs=1e-9)
    )


def test_the_fit_finds_the_curve_that_made_the_times():
    sizes = 2 ** np.random.default_rng(0).integers(7, 14, (40, 3))
    kernels = pd.DataFrame(sizes, columns=list("mnk")).assign(gpu="A100", dtype="bf16")
    arithmetic_us, traffic_us = ideal_us(kernels)
    found = fit_curve(kernels.assign(time_us=9 + arithmetic_us / 0.6 + 1.5 * traffic_us))
    assert found == pytest.approx(KernelCurve(9, 0.6, 1.5), rel=1e-3)
