# Three levels: 8 UBX servers of 4 boards. HCCL caps each split at 2 steps here; is that the right choice?
cluster: {preset: ubx, nodes: 8}
collective: {op: all_reduce, size: 1 GiB}
sweep:
  collective.size: [16 MiB, 256 MiB, 4 GiB]
  algorithm:
    - hccl
    - hierarchical
    - {name: omnipipe, planning_bandwidth: ubx, max_steps: 2}
    - {name: omnipipe, planning_bandwidth: ubx}
    - {name: omnipipe, slicing: tuned}
