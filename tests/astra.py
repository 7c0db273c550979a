"""ASTRA-sim's recorded runs, as our scenarios."""

TOPOLOGIES = {"Ring": "ring", "FullyConnected": "mesh", "Switch": "switch"}
ALGORITHMS = {"ring": "ring", "direct": "mesh", "halvingDoubling": "rhd"}


def scenario_of(row):
    columns = zip(
        row["dims"], row["topology"], row["link_bandwidth_gib_s"], row["link_latency_ns"], strict=True
    )
    levels = [
        {
            "name": f"l{index}",
            "size": size,
            "topology": TOPOLOGIES[topology],
            "bandwidth": f"{gib_per_s} GiB/s",
            "latency": f"{hop_ns * (2 if topology == 'Switch' else 1)} ns",
        }
        for index, (size, topology, gib_per_s, hop_ns) in enumerate(columns)
    ]
    return {
        "cluster": {"levels": levels},
        "collective": {"op": row["collective"], "size": row["size_bytes"]},
        "algorithm": {"name": "hierarchical", "levels": [ALGORITHMS[name] for name in row["algorithm"]]},
    }


def name_of(row):
    return f"{'x'.join(map(str, row['dims']))} {'+'.join(ALGORITHMS[name] for name in row['algorithm'])}"
