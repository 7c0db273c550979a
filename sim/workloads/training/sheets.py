"""The data sheets of accelerators, and the names that they go by. docs/training.md gives the sources."""

import re
from typing import NamedTuple

from sim.base.errors import InputError, quoted


class Sheet(NamedTuple):
    """The maker's figures. Rates are for dense matrices, in bf16 where the part has it."""

    tflops: float
    fp8_tflops: float | None
    memory_gib: float
    memory_gb_per_s: int
    link_gb_per_s: float | None = None
    """The one-way rate to the rest of its server. Ascend servers are presets of their own."""
    like: str | None = None
    """The accelerator whose fitted numbers it takes; with none, it takes its own or the assumed ones."""
    grade_of: str | None = None
    """The Ascend generation that it is reported as."""
    sold_as_gb: tuple[int, ...] = ()
    """Other figures that names give for the same memory."""


SHEETS = {
    "V100-32GB": Sheet(125, None, 32, 900, 150, "A100"),
    "V100-16GB": Sheet(125, None, 16, 900, 150, "A100"),
    "V100-PCIe-32GB": Sheet(112, None, 32, 897, 16, "A100"),
    "V100-PCIe-16GB": Sheet(112, None, 16, 897, 16, "A100"),
    "A100-80GB": Sheet(312, None, 80, 2039, 300, "A100"),
    "A100-40GB": Sheet(312, None, 40, 1555, 300, "A100"),
    "A100-PCIe-80GB": Sheet(312, None, 80, 1940, 32, "A100"),
    "A100-PCIe-40GB": Sheet(312, None, 40, 1555, 32, "A100"),
    "A800": Sheet(312, None, 80, 2039, 200, "A100"),
    "H100": Sheet(989, 1978, 80, 3350, 450, "H100"),
    "H100-PCIe": Sheet(756, 1513, 80, 2000, 64, "H100"),
    "H100-NVL": Sheet(835, 1670, 94, 3900, 64, "H100"),
    "H800": Sheet(989, 1978, 80, 3350, 200, "H100"),
    "H200": Sheet(989, 1978, 141, 4800, 450, "H100", sold_as_gb=(140,)),
    "H20": Sheet(148, 296, 96, 4000, 450),
    "B200": Sheet(2250, 4500, 180, 7700, 900, "B200", sold_as_gb=(192,)),
    "B300": Sheet(2250, 4500, 268.6, 7750, 900, "B200", sold_as_gb=(270, 288)),
    "GB200": Sheet(2500, 5000, 186, 8000, 900, "GB200", sold_as_gb=(192,)),
    "GB300": Sheet(2500, 5000, 277.5, 8000, 900, "GB200", sold_as_gb=(279, 288)),
    "MI300X": Sheet(1307, 2610, 192, 5300, 7 * 64),
    "MI355X": Sheet(2500, 5000, 288, 8000, 7 * 76.5),
    "TPU-v5p": Sheet(459, 459, 95, 2765, 600),
    "310p": Sheet(70, None, 48, 205),
    "310p-24GB": Sheet(70, None, 24, 205, grade_of="310p"),
    "910": Sheet(256, None, 32, 1200),
    "a2": Sheet(353.9, None, 64, 1600),
    "a2-32GB": Sheet(245.8, None, 32, 800, grade_of="a2"),
    "910B2": Sheet(353.9, None, 64, 1600, grade_of="a2"),
    "910B3": Sheet(294.9, None, 64, 1600, grade_of="a2"),
    "910B4": Sheet(245.8, None, 32, 800, grade_of="a2"),
    "910B4-64GB": Sheet(245.8, None, 64, 1600, grade_of="a2"),
    "910B4-1": Sheet(245.8, None, 64, 1600, grade_of="a2"),
    "a3": Sheet(353.9, None, 64, 1600, like="a2"),
    "910_9372": Sheet(294.9, None, 64, 1600, grade_of="a3"),
    "910_9362": Sheet(245.8, None, 64, 1600, grade_of="a3"),
    "950": Sheet(486, 919, 96, 4000),
    "950-144GB": Sheet(486, 919, 144, 4000, grade_of="950"),
    "950PR": Sheet(378, 756, 112, 1400, grade_of="950"),
    "950PR-84GB": Sheet(378, 756, 84, 1400, grade_of="950"),
}
"""Of the sheets whose names differ only in memory, the first is the default."""

RATED_WATTS = {
    **dict.fromkeys(["V100-32GB", "V100-16GB", "A100-PCIe-80GB"], 300),
    **dict.fromkeys(["V100-PCIe-32GB", "V100-PCIe-16GB", "A100-PCIe-40GB"], 250),
    **dict.fromkeys(["A100-80GB", "A100-40GB", "A800", "H100-NVL"], 400),
    **dict.fromkeys(["H100", "H800", "H200"], 700),
    "H100-PCIe": 350,
    "B200": 1000,
    "B300": 1100,
    "GB200": 1200,
    "GB300": 1400,
    "MI300X": 750,
    "MI355X": 1400,
}
"""The usual default power limits, as commonly quoted."""

_PART_BY_PATTERN = {
    "310p[1357]|300iduo": "310p",
    "910(a|pro[ab]|premiuma)": "910",
    "910b|800[ti]?a2|900a2": "a2",
    "910b(1|2c)": "910b2",
    "910c|91093[89][12]|800[ti]?a3|900a3": "a3",
    "9109363": "9109362",
    r"950dt(\d{3}\w)?": "950",
    r"950pr\d{3}\w|350": "950pr",
    "v5p": "tpuv5p",
}
_MEMORY = re.compile(r"(?<![a-z\d])(\d{1,4}) ?g(?:i?b)?(?![a-z\d])")
# These words tell no two parts apart. Any other word, such as PCIe or MIG, may do so.
_IDLE_WORDS = re.compile(
    r"nvidia|tesla|amd|instinct|google|huawei|atlas|[dh]gx|gpus?|npus?|tensor|core|"
    r"sxm\d?|oam|ac|hbm\d?e?|nvlink|nvl(36|72)|ampere|hopper|blackwell|volta"
)


def find_sheet(name: str) -> tuple[str, Sheet]:
    """The base and the figures of a part, named as nvidia-smi, npu-smi or people do."""
    part, memory_gb = _split(name)
    if part == "910b" and memory_gb != 64:
        part = _which_910b(name, memory_gb)
    part = next((ours for pattern, ours in _PART_BY_PATTERN.items() if re.fullmatch(pattern, part)), part)
    is_nvidia_a2 = part == "a2" and re.search(r"nvidia|tesla", name.lower())
    for known, sheet in SHEETS.items():
        has_memory = memory_gb in (None, int(sheet.memory_gib), *sheet.sold_as_gb)
        if _split(known)[0] == part and has_memory and not is_nvidia_a2:
            return sheet.grade_of or known, sheet
    # No nearest name is offered, since a part of a similar name has other figures.
    raise InputError(
        f"unknown gpu {quoted(name)}; give its own figures, as in gpu: {{base: H100, tflops: 800, "
        f"memory: 96 GiB, memory_bandwidth: 2400 GB/s}}, or choose from {', '.join(SHEETS)}"
    )


def _split(name: str) -> tuple[str, int | None]:
    """The words that tell the part, joined, and the memory in GB if the name gives it."""
    text = name.lower().replace("ascend", " ")
    memory = _MEMORY.search(text)
    words = re.findall(r"[^\W_]+", _MEMORY.sub(" ", text, count=1))
    return "".join(word for word in words if not _IDLE_WORDS.fullmatch(word)), memory and int(memory[1])


def _which_910b(name: str, memory_gb: int | None) -> str:
    """The SoC `Ascend910B` is of the first generation, but the A2 is sold as the `Ascend 910B`."""
    if "ascend910b" in name.lower():
        return "910"
    if "ascend" in name.lower() and not memory_gb:
        return "a2"
    raise InputError(
        f"{quoted(name)} names two chips; write 910 if npu-smi prints just 910B, "
        "or else the A2's name as it prints it, such as 910B3, or a2"
    )
