# A tp and a dp collective use different links, so they overlap while the device has streams for both.
# With fewer streams they run in turn. If even the tp mesh alone has too few, the point is over_budget.
# `omnipipe budget` shows what each one needs.
cluster:
  preset: atlas-a2
  nodes: 8
  device: {base: a2, streams: 16}
parallel: {tp: 8}
ops:
  - {name: tp, op: all_reduce, size: 256 MiB, group: tp}
  - {name: dp, op: all_reduce, size: 64 MiB,  group: dp, stream: side}
sweep:
  cluster.device.streams: [16, 8, 4]
