# Tensor-parallel all-reduces with a data-parallel reduce-scatter beside them, or after them on the same stream.
# In a mesh, tp and dp peers have links of their own, so the two overlap freely. On a switch they share each
# rank's port, and overlapping gains much less. `omnipipe groups` shows where the groups lie.
cluster:
  levels:
    - {name: server,  size: 8, topology: mesh,   bandwidth: 25 GB/s, latency: 2 us}
    - {name: network, size: 8, topology: switch, bandwidth: 50 GB/s, latency: 5 us}
parallel: {tp: 4}
algorithm: hierarchical
ops:
  - {name: tp, op: all_reduce,     size: 64 MiB,  group: tp, repeat: 8}
  - {name: dp, op: reduce_scatter, size: 512 MiB, group: dp, stream: side}
sweep:
  cluster.levels.server.topology: [mesh, switch]
  ops.dp.stream: [main, side]
