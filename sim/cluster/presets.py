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


def _dgx(
    gpu: str,
    nvlink: str,
    nic: str,
    *,
    launch: str,
    latency: str,
    shares: tuple[float, float],
    ring_traffic: float,
) -> dict[str, Any]:
    efficiency = dict(zip(("1 MiB", "64 MiB"), shares, strict=True))
    return {
        "device": {"launch": launch},
        "gpu": gpu,
        "levels": [
            _level("server", 8, "switch", nvlink, latency, efficiency=efficiency, chained=True),
            _level(
                "network", 1, "switch", nic, "8 us", efficiency=0.92, ring_traffic=ring_traffic, chained=True
            ),
        ],
        "algorithm": [
            {"min_levels": 2, "min_size_per_rank": "256 KiB", "use": "pipeline"},
            {"use": "hierarchical"},
        ],
    }


def _boards_of_four(device: str, boards: int, port: str, network_port: str) -> dict[str, Any]:
    return {
        "device": device,
        "levels": [
            _level("board", 4, "mesh", "50 GB/s", "2 us"),
            _level("server", boards, "switch", port, "2 us"),
            _level("network", 1, "switch", network_port, "10 us"),
        ],
        "algorithm": "omnipipe",
    }


PRESETS: dict[str, dict[str, Any]] = {
    "atlas-a2": {
        "device": {"base": "a2", "launch": "33 us", "floor": "128 us"},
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
            _level(
                "superpod", 1, "switch", "196 GB/s", "3 us", efficiency=0.8, capacity=48, shares_port=True
            ),
            _level("network", 1, "switch", "20 GB/s", "10 us"),
        ],
        "node_levels": 1,
        "algorithm": "hierarchical",
    },
    "pcie-8": _boards_of_four("950PR", 2, "20 GB/s", "50 GB/s"),
    "pcie-16": _boards_of_four("950PR", 4, "35 GB/s", "50 GB/s"),
    "ubx": _boards_of_four("950", 4, "191 GB/s", "25 GB/s"),
    "dgx-a100": _dgx(
        "A100-80GB",
        "300 GB/s",
        "200 Gb/s",
        launch="25 us",
        latency="4 us",
        shares=(0.35, 0.75),
        ring_traffic=0.18,
    ),
    "dgx-h100": _dgx(
        "H100", "450 GB/s", "400 Gb/s", launch="5 us", latency="1.8 us", shares=(0.44, 0.76), ring_traffic=0
    ),
    "dgx-b200": _dgx(
        "B200",
        "900 GB/s",
        "400 Gb/s",
        launch="38 us",
        latency="1.8 us",
        shares=(0.46, 0.74),
        ring_traffic=0.45,
    ),
}
