# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
# Figures are fitted unless marked as assumed.
levels:
  - name: server
    size: 8
    topology: switch # assumed
    bandwidth: 234.8 GB/s
    latency: 0.624 us # assumed
    efficiency:
      default: {256 B: 0.000312, 512 B: 0.000616, 4 KiB: 0.00497, 8 KiB: 0.00932, 16 KiB: 0.0162, 32 KiB: 0.0265, 64 KiB: 0.0401, 128 KiB: 0.0632, 256 KiB: 0.11, 2 MiB: 0.403, 8 MiB: 0.688, 32 MiB: 0.871, 128 MiB: 0.932, 4 GiB: 0.968}
      all_gather: {256 B: 0.000319, 512 B: 0.000627, 4 KiB: 0.00502, 8 KiB: 0.00941, 16 KiB: 0.0165, 32 KiB: 0.0269, 64 KiB: 0.0406, 128 KiB: 0.0635, 256 KiB: 0.112, 512 KiB: 0.178, 1 MiB: 0.275, 2 MiB: 0.395, 4 MiB: 0.501, 8 MiB: 0.658, 32 MiB: 0.838, 128 MiB: 0.912, 4 GiB: 0.957}
      all_reduce: {256 B: 0.000729, 512 B: 0.00142, 4 KiB: 0.0111, 8 KiB: 0.0209, 16 KiB: 0.0365, 32 KiB: 0.0588, 128 KiB: 0.127, 512 KiB: 0.313, 2 MiB: 0.586, 8 MiB: 0.853, 32 MiB: 0.946, 512 MiB: 0.998, 4 GiB: 0.993}
      all_to_all: {256 B: 0.000243, 512 B: 0.00047, 4 KiB: 0.00367, 8 KiB: 0.00689, 16 KiB: 0.0121, 32 KiB: 0.0201, 64 KiB: 0.0315, 128 KiB: 0.0517, 512 KiB: 0.173, 1 MiB: 0.276, 2 MiB: 0.409, 4 MiB: 0.534, 8 MiB: 0.662, 16 MiB: 0.781, 32 MiB: 0.854, 128 MiB: 0.926, 4 GiB: 0.954}
      broadcast: {256 B: 0.000311, 512 B: 0.000612, 4 KiB: 0.00497, 8 KiB: 0.00952, 16 KiB: 0.0169, 32 KiB: 0.028, 128 KiB: 0.0665, 512 KiB: 0.238, 1 MiB: 0.387, 2 MiB: 0.534, 8 MiB: 0.781, 32 MiB: 0.909, 256 MiB: 0.979, 4 GiB: 0.991}
      reduce: {256 B: 0.000298, 512 B: 0.000589, 4 KiB: 0.00485, 8 KiB: 0.00893, 16 KiB: 0.0153, 32 KiB: 0.0245, 64 KiB: 0.0372, 128 KiB: 0.0637, 256 KiB: 0.125, 512 KiB: 0.238, 1 MiB: 0.396, 2 MiB: 0.552, 8 MiB: 0.792, 16 MiB: 0.868, 32 MiB: 0.922, 256 MiB: 0.977, 4 GiB: 0.981}
      reduce_scatter: {256 B: 0.000305, 512 B: 0.000605, 4 KiB: 0.00492, 8 KiB: 0.00923, 16 KiB: 0.016, 32 KiB: 0.026, 64 KiB: 0.0396, 128 KiB: 0.0629, 256 KiB: 0.107, 1 MiB: 0.255, 2 MiB: 0.411, 4 MiB: 0.549, 8 MiB: 0.719, 16 MiB: 0.825, 32 MiB: 0.906, 512 MiB: 0.976, 4 GiB: 0.98}
    chained: true
  - name: network
    size: 1
    topology: switch # assumed
    bandwidth: 25 GB/s # assumed
    latency: 5 us # assumed
    chained: true
device:
  launch: 5.87 us # assumed
  floor: 34.9 us
  launch_by_op: {all_gather: 6.02 us, all_reduce: 5.78 us, all_to_all: 6.56 us, broadcast: 5.63 us, reduce: 5.45 us, reduce_scatter: 5.97 us}
  floor_by_op: {all_to_all: 87.3 us, reduce: 35.5 us}
algorithm: # assumed
  - {op: [all_reduce, all_gather, reduce_scatter], min_levels: 2, min_size_per_rank: 256 KiB, use: {name: pipeline}}
  - {op: [all_reduce], use: {name: hierarchical, levels: {server: ring, network: nhr}}}
  - {op: [all_gather, reduce_scatter], use: {name: hierarchical, levels: {server: ring, network: ring}}}
  - {op: [all_to_all], use: {name: hierarchical, levels: {server: mesh, network: pairwise}}}
  - {op: [broadcast, reduce], use: {name: hierarchical, levels: {server: mesh, network: nhr}}}
  - {op: [send_recv], use: {name: flat}}
calibration:
  format: 1
  rows: 183
  median_error: 0.006
  p90_error: 0.022
  measured:
    all_gather: {nodes: [1, 1], ranks_per_node: [8, 8], size: [32 B, 8 GiB]}
    all_reduce: {nodes: [1, 1], ranks_per_node: [8, 8], size: [4 B, 8 GiB]}
    all_to_all: {nodes: [1, 1], ranks_per_node: [8, 8], size: [32 B, 8 GiB]}
    broadcast: {nodes: [1, 1], ranks_per_node: [8, 8], size: [4 B, 8 GiB]}
    reduce: {nodes: [1, 1], ranks_per_node: [8, 8], size: [4 B, 8 GiB]}
    reduce_scatter: {nodes: [1, 1], ranks_per_node: [8, 8], size: [32 B, 8 GiB]}
  assumed:
    - algorithm
    - device.launch
    - levels.network.bandwidth
    - levels.network.latency
    - levels.network.topology
    - levels.server.latency
    - levels.server.topology
