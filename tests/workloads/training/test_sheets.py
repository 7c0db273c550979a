import pytest

import sim
from sim.cluster.cluster import Cluster
from sim.workloads.training.accelerator import Accelerator, accelerator_of
from sim.workloads.training.sheets import SHEETS, find_sheet


@pytest.mark.parametrize(
    ("name", "base", "tflops", "gib", "gb_per_s"),
    [
        ("Tesla V100-SXM2-16GB", "V100-16GB", 125, 16, 900),
        ("NVIDIA A100 80GB PCIe", "A100-PCIe-80GB", 312, 80, 1940),
        ("NVIDIA A100-PCIE-40GB", "A100-PCIe-40GB", 312, 40, 1555),
        ("NVIDIA A800-SXM4-80GB", "A800", 312, 80, 2039),
        ("NVIDIA H100 80GB HBM3", "H100", 989, 80, 3350),
        ("nvidia_h100_pcie", "H100-PCIe", 756, 80, 2000),
        ("NVIDIA H100 NVL", "H100-NVL", 835, 94, 3900),
        ("NVIDIA H20", "H20", 148, 96, 4000),
        ("H200 SXM 141GB", "H200", 989, 141, 4800),
        ("NVIDIA B300 SXM6 AC", "B300", 2250, 268.6, 7750),
        ("GB300 NVL72", "GB300", 2500, 277.5, 8000),
        ("AMD Instinct MI300X OAM", "MI300X", 1307, 192, 5300),
        ("TPU v5p", "TPU-v5p", 459, 95, 2765),
        ("310P3", "310p", 70, 48, 205),
        ("910ProB", "910", 256, 32, 1200),
        ("Ascend910B", "910", 256, 32, 1200),
        ("Ascend910B2C", "a2", 353.9, 64, 1600),
        ("910B3", "a2", 294.9, 64, 1600),
        ("910B4", "a2", 245.8, 32, 800),
        ("910B4-1", "a2", 245.8, 64, 1600),
        ("Atlas 800I A2 32G", "a2", 245.8, 32, 800),
        ("Ascend910_9392", "a3", 353.9, 64, 1600),
        ("Ascend950PR_9599", "950", 378, 112, 1400),
    ],
)
def test_a_printed_name_gets_its_own_figures(name, base, tflops, gib, gb_per_s):
    gpu = Accelerator.parse(name)
    assert (gpu.base, gpu.tflops, gpu.memory_bytes_per_s) == (base, tflops, gb_per_s * 1e9)
    assert gpu.memory_bytes == round(gib * 2**30)
    assert Accelerator.parse(gpu.written()) == gpu


@pytest.mark.parametrize(
    "name",
    [
        *["NVIDIA H200 NVL", "NVIDIA H800 PCIe", "NVIDIA H20-3e", "NVIDIA GH200 480GB", "H100 96GB"],
        *["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "Tesla V100S-PCIE-32GB", "NVIDIA A2", "910B3 32GB", "310B1"],
    ],
)
def test_a_variant_without_a_sheet_is_refused(name):
    with pytest.raises(sim.InputError, match="give its own figures"):
        Accelerator.parse(name)


def test_a_bare_910b_is_ambiguous():
    with pytest.raises(sim.InputError, match="two chips"):
        Accelerator.parse("910B")
    with pytest.raises(sim.InputError, match="two chips"):
        Cluster.parse({"preset": "atlas-a2", "device": "910B"})


def test_every_sheet_is_found_by_its_own_name():
    assert {name: find_sheet(name)[1] for name in SHEETS} == SHEETS


@pytest.mark.parametrize(
    ("device", "chips"),
    [
        ("310p", "310P1 310P3 310P5 310P7"),
        ("910", "910 910A 910B 910ProA 910ProB 910PremiumA"),
        ("a2", "910B1 910B2 910B2C 910B3 910B4 910B4-1"),
        ("a3", "910_9391 910_9392 910_9381 910_9382 910_9372 910_9362 910_9363"),
        ("950", "950 950PR 950DT_9581"),
    ],
)
def test_a_device_named_by_its_chip_trains_on_that_chip(device, chips):
    for chip in chips.split():
        cluster = Cluster.parse({"preset": "atlas-a2", "device": f"Ascend{chip}"})
        assert cluster.device.base == accelerator_of(cluster).base == device
        assert accelerator_of(Cluster.parse(cluster.written())) == Accelerator.parse(f"Ascend{chip}")


def test_the_pcie_machines_have_the_950pr():
    assert accelerator_of(Cluster.parse({"preset": "pcie-16", "device": {"launch": "1 us"}})).tflops == 378
    assert accelerator_of(Cluster.parse({"preset": "ubx"})).tflops == 486
