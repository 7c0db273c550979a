# Slicing policies against each other, the hierarchical algorithm and the bound, over shapes and sizes.
# To enter your own, add it to the list below and run with --plugin FILE.
cluster:
  levels:
    - {name: board,  size: 4, topology: mesh, bandwidth: 50 GB/s, latency: 10 us}
    - {name: server, size: 4, topology: mesh, bandwidth: 100 GB/s, latency: 10 us}
    - {name: pod,    size: 4, topology: mesh, bandwidth: 25 GB/s, latency: 10 us}
collective: {op: all_gather, size: 1 GiB}
sweep:
  collective.op: [all_gather, reduce_scatter]
  cluster.levels.pod.size: [2, 16]
  collective.size: [4 MiB, 256 MiB, 16 GiB]
  algorithm:
    - hierarchical
    - {name: omnipipe, slicing: equal}
    - {name: omnipipe, slicing: hccl}
    - {name: omnipipe, slicing: tuned}
