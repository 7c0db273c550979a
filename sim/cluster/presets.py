"""Known machines, each as the cluster of one node. docs/clusters.md gives the source of every figure."""

from typing import Any


def _level(name: str, size: int, topology: str, bandwidth: str, latency: str, **more: Any) -> dict[str, Any]:
    return {
        "name": name,
        "size": size,
        "topology": topology,
        "bandwidth": bandwidth,
        "latency": latency,
        **more,
    }


def _dgx(nvlink: str, nvlink_share: float, nic: str, launch: str) -> dict[str, Any]:
    return {
        "device": {"launch": launch},
        "levels": [
            _level("server", 8, "switch", nvlink, "3 us", efficiency=nvlink_share),
            _level("network", 1, "switch", nic, "8 us", efficiency=0.92),
        ],
        "algorithm": "hierarchical",
    }


def _boards_of_four(boards: int, port: str, network_port: str, algorithm: dict[str, Any]) -> dict[str, Any]:
    return {
        "device": "950",
        "levels": [
            _level("board", 4, "mesh", "50 GB/s", "2 us"),
            _level("server", boards, "switch", port, "2 us"),
            _level("network", 1, "switch", network_port, "10 us"),
        ],
        "algorithm": algorithm,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "atlas-a2": {
        "device": "a2",
        "levels": [
            _level("server", 8, "mesh", "18.3 GB/s", "10 us"),
            _level("network", 1, "switch", "20 GB/s", "10 us"),
        ],
        "algorithm": "hierarchical",
    },
    "atlas-a3": {
        "device": "a3",
        "levels": [
            _level("server", 16, "switch", "196 GB/s", "2 us", efficiency=0.8),
            _level("superpod", 1, "switch", "196 GB/s", "3 us", efficiency=0.8, capacity=48),
            _level("network", 1, "switch", "20 GB/s", "10 us"),
        ],
        "node_levels": 1,
        "algorithm": "hierarchical",
    },
    "pcie-8": _boards_of_four(2, "20 GB/s", "50 GB/s", {"name": "omnipipe"}),
    "pcie-16": _boards_of_four(4, "35 GB/s", "50 GB/s", {"name": "omnipipe"}),
    "ubx": _boards_of_four(4, "191 GB/s", "25 GB/s", {"name": "omnipipe"}),
    "dgx-a100": _dgx("300 GB/s", 0.75, "200 Gb/s", "25 us"),
    "dgx-h100": _dgx("450 GB/s", 0.78, "400 Gb/s", "5 us"),
    "dgx-b200": _dgx("900 GB/s", 0.76, "400 Gb/s", "30 us"),
}
