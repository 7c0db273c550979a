# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
# Figures are fitted unless marked as assumed.
levels:
  - name: server
    size: 4
    topology: switch # assumed
    bandwidth: 343.9 GB/s
    latency: 1.02 us # assumed
    efficiency:
      default: {256 B: 0.00115, 2 KiB: 0.00419, 16 KiB: 0.0186, 128 KiB: 0.104, 256 KiB: 0.193, 512 KiB: 0.299, 1 MiB: 0.375, 4 MiB: 0.671, 8 MiB: 0.761, 32 MiB: 0.867, 4 GiB: 0.949}
      all_gather: {256 B: 0.00112, 2 KiB: 0.00403, 16 KiB: 0.018, 128 KiB: 0.105, 256 KiB: 0.199, 512 KiB: 0.305, 1 MiB: 0.379, 2 MiB: 0.504, 4 MiB: 0.698, 8 MiB: 0.797, 32 MiB: 0.91, 4 GiB: 0.96}
      all_reduce: {256 B: 0.00381, 2 KiB: 0.0146, 8 KiB: 0.0447, 16 KiB: 0.0703, 64 KiB: 0.196, 128 KiB: 0.308, 256 KiB: 0.443, 512 KiB: 0.523, 1 MiB: 0.579, 4 MiB: 0.823, 8 MiB: 0.883, 32 MiB: 0.959, 4 GiB: 0.981}
      reduce_scatter: {256 B: 0.00119, 2 KiB: 0.00437, 8 KiB: 0.0123, 16 KiB: 0.0192, 256 KiB: 0.187, 512 KiB: 0.292, 1 MiB: 0.372, 4 MiB: 0.645, 8 MiB: 0.727, 32 MiB: 0.827, 4 GiB: 0.938}
    chained: true
  - name: network
    size: 2
    topology: switch # assumed
    bandwidth: 27.63 GB/s
    latency: 1.94 us # assumed
    efficiency:
      default: {128 B: 0.0152, 512 B: 0.0279, 4 KiB: 0.1, 8 KiB: 0.129, 32 KiB: 0.194, 64 KiB: 0.25, 256 KiB: 0.48, 512 KiB: 0.609, 1 MiB: 0.741, 2 MiB: 0.78, 4 MiB: 0.776, 8 MiB: 0.831, 64 MiB: 0.893, 4 GiB: 0.902}
      all_gather: {128 B: 0.0145, 512 B: 0.0265, 4 KiB: 0.0947, 8 KiB: 0.122, 64 KiB: 0.239, 256 KiB: 0.473, 512 KiB: 0.597, 1 MiB: 0.724, 2 MiB: 0.77, 4 MiB: 0.766, 8 MiB: 0.823, 64 MiB: 0.89, 4 GiB: 0.902}
      all_reduce: {128 B: 0.0102, 512 B: 0.0179, 4 KiB: 0.0656, 16 KiB: 0.0935, 256 KiB: 0.262, 512 KiB: 0.333, 1 MiB: 0.446, 2 MiB: 0.48, 4 MiB: 0.489, 8 MiB: 0.568, 32 MiB: 0.688, 64 MiB: 0.859, 128 MiB: 0.901, 4 GiB: 0.917}
      reduce_scatter: {128 B: 0.016, 512 B: 0.0293, 4 KiB: 0.106, 8 KiB: 0.136, 32 KiB: 0.203, 64 KiB: 0.261, 256 KiB: 0.487, 512 KiB: 0.621, 1 MiB: 0.758, 2 MiB: 0.791, 4 MiB: 0.785, 8 MiB: 0.839, 64 MiB: 0.896, 4 GiB: 0.903}
    scaling:
      all_gather: {2: 0.974, 4: 1.0}
      all_reduce: {2: 1.65, 4: 1.0}
      reduce_scatter: {2: 0.979, 4: 1.0}
    ring_traffic: 0.68 # assumed
    chained: true
device:
  launch: 7.11 us # assumed
  floor: 16.9 us
  launch_by_op: {all_gather: 6.14 us}
  floor_by_op: {reduce_scatter: 18.1 us}
algorithm: # assumed
  - {op: [all_reduce, all_gather, reduce_scatter], min_levels: 2, min_size_per_rank: 256 KiB, use: {name: pipeline}}
  - {op: [all_reduce], use: {name: hierarchical, levels: {server: ring, network: nhr}}}
  - {op: [all_gather, reduce_scatter], use: {name: hierarchical, levels: {server: ring, network: ring}}}
  - {op: [all_to_all], use: {name: hierarchical, levels: {server: mesh, network: pairwise}}}
  - {op: [broadcast, reduce], use: {name: hierarchical, levels: {server: mesh, network: nhr}}}
  - {op: [send_recv], use: {name: flat}}
calibration:
  format: 1
  rows: 186
  median_error: 0.011
  p90_error: 0.05
  measured:
    all_gather: {nodes: [1, 2], ranks_per_node: [4, 4], size: [64 B, 8 GiB]}
    all_reduce: {nodes: [1, 2], ranks_per_node: [4, 4], size: [4 B, 8 GiB]}
    reduce_scatter: {nodes: [1, 2], ranks_per_node: [4, 4], size: [64 B, 8 GiB]}
  assumed:
    - algorithm
    - device.launch
    - levels.network.latency
    - levels.network.ring_traffic
    - levels.network.topology
    - levels.server.latency
    - levels.server.topology
