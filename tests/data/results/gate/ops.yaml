cluster: {preset: atlas-a2, nodes: 2}
parallel: {tp: 4}
groups: {pair: [0, 8]}
ops:
  - {name: step, compute: 100 us}
  - {name: tp, op: all_reduce, size: 64 MiB, group: tp}
  - {op: all_gather, size: 1 MiB, group: pair}
sweep:
  cluster.nodes: [2, 4]
  ops.step.compute: [0.1 us, 33.3 us]
