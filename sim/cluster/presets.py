"""Known machines, each as the cluster of one node. docs/clusters.md gives the source of every figure."""

from typing import Any

_OMNIPIPE = {"op": ["all_reduce", "all_gather", "reduce_scatter"], "use": "omnipipe"}


def _level(name: str, size: int, topology: str, bandwidth: str, latency: str, **more: Any) -> dict[str, Any]:
    return {
        "name": name,
        "size": size,
        "topology": topology,
        "bandwidth": bandwidth,
        "latency": latency,
        **more,
    }


def _network(bandwidth: str, latency: str, **more: Any) -> dict[str, Any]:
    return _level("network", 1, "switch", bandwidth, latency, **more)


def _nccl(gpu: str, launch: str, nic: str, *node: dict[str, Any], **device: str) -> dict[str, Any]:
    return {
        "device": {"launch": launch, **device},
        "gpu": gpu,
        "levels": [*node, _network(nic, "8 us", efficiency=0.92)],
        "node_levels": 1,
        "algorithm": "nccl",
    }


def _nvswitch(name: str, size: int, bandwidth: str, efficiency: float, **more: Any) -> dict[str, Any]:
    return _level(name, size, "switch", bandwidth, "2 us", efficiency=efficiency, **more)


def _hopper(gpu: str) -> dict[str, Any]:
    return _nccl(gpu, "5.5 us", "400 Gb/s", _nvswitch("server", 8, "450 GB/s", 0.83, switch_reduce=True))


def _nvl72(gpu: str, nic: str) -> dict[str, Any]:
    tray = _nvswitch("tray", 4, "900 GB/s", 0.83, switch_reduce=True)
    return _nccl(
        gpu, "10 us", nic, tray, tray | {"name": "rack", "size": 1, "capacity": 18, "shares_port": True}
    )


def _atlas_350(*between_boards: dict[str, Any]) -> dict[str, Any]:
    return {
        "device": "950PR",
        "machine": "pcie",
        "levels": [
            _level("board", 4, "mesh", "53 GB/s", "2 us"),
            *between_boards,
            _network("50 GB/s", "10 us"),
        ],
        "algorithm": [_OMNIPIPE],
    }


PAIRS_IN_SERVER = ("chip", "socket")
"""The levels that join two of a server's dies, or two of its boards."""

PRESETS: dict[str, dict[str, Any]] = {
    "atlas-a2": {
        "device": {"base": "a2", "launch": "33 us", "floor": "128 us"},
        "levels": [_level("server", 8, "mesh", "18.3 GB/s", "10 us"), _network("20 GB/s", "10 us")],
        "algorithm": "hierarchical",
    },
    "atlas-a3": {
        "device": "a3",
        "levels": [
            _level("chip", 2, "mesh", "224 GB/s", "0.5 us", efficiency=0.7),
            _level("server", 8, "switch", "196 GB/s", "0.5 us", efficiency=0.7),
            _level(
                "superpod", 1, "switch", "196 GB/s", "5.5 us", efficiency=0.7, capacity=48, shares_port=True
            ),
            _network("20 GB/s", "10 us"),
        ],
        "node_levels": 2,
        "algorithm": "hccl",
    },
    "atlas-950": {
        "device": "950",
        "machine": "mesh_clos",
        "levels": [_level("server", 8, "mesh", "56 GB/s", "4 us"), _network("448 GB/s", "4 us")],
        "algorithm": "hierarchical",
    },
    "pcie-8": _atlas_350(_level("server", 2, "switch", "32 GB/s", "2 us")),
    "pcie-16": _atlas_350(
        _level("socket", 2, "switch", "32 GB/s", "2 us"),
        _level("server", 2, "switch", "24 GB/s", "2 us", shares_port=True),
    ),
    "ubx": {
        "device": "950",
        "machine": "ubx",
        "levels": [
            _level("board", 4, "mesh", "50 GB/s", "2 us"),
            _level("server", 4, "switch", "191 GB/s", "2 us"),
            _network("25 GB/s", "10 us"),
        ],
        "algorithm": [_OMNIPIPE],
    },
    "dgx-a100": _nccl(
        "A100-80GB", "12 us", "200 Gb/s", _nvswitch("server", 8, "300 GB/s", 0.8), floor="30 us"
    ),
    "dgx-h100": _hopper("H100"),
    "dgx-h200": _hopper("H200"),
    "dgx-b200": _nccl(
        "B200", "10 us", "400 Gb/s", _nvswitch("server", 8, "900 GB/s", 0.83, switch_reduce=True)
    ),
    "gb200-nvl72": _nvl72("GB200", "400 Gb/s"),
    "gb300-nvl72": _nvl72("GB300", "800 Gb/s"),
    "mi300x": _nccl(
        "MI300X", "10 us", "400 Gb/s", _level("server", 8, "mesh", "64 GB/s", "2 us", efficiency=0.76)
    ),
    "tpu-v5p": {
        "device": {"launch": "5 us"},
        "gpu": "TPU-v5p",
        "levels": [
            _level("x", 4, "ring", "100 GB/s", "1 us", efficiency=0.9),
            _level("y", 1, "ring", "100 GB/s", "1 us", efficiency=0.9, capacity=4),
            _level("z", 1, "ring", "100 GB/s", "1 us", efficiency=0.9, capacity=560),
            _network("50 Gb/s", "10 us"),
        ],
        "node_levels": 1,
        "algorithm": [_OMNIPIPE],
    },
}
