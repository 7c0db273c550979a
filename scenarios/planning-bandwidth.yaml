# HCCL's slicing assumes 50 GB/s on every level. What does that cost when the links have other rates?
cluster:
  levels:
    - {name: board,  size: 4, topology: mesh,   bandwidth: 50 GB/s, latency: 1 us}
    - {name: server, size: 4, topology: switch, bandwidth: 50 GB/s, latency: 2 us}
    - {name: pod,    size: 8, topology: switch, bandwidth: 50 GB/s, latency: 5 us, shares_port: false}
collective: {op: all_reduce, size: 4 GiB}
algorithm: omnipipe
sweep:
  cluster.levels.server.bandwidth: [12.5 GB/s, 50 GB/s, 200 GB/s]
  cluster.levels.pod.bandwidth: [12.5 GB/s, 50 GB/s]
  algorithm.planning_bandwidth: [hccl, links]
