# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
# Figures are fitted unless marked as assumed.
levels:
  - name: server
    size: 8
    topology: switch # assumed
    bandwidth: 832.7 GB/s
    latency: 0.833 us # assumed
    efficiency:
      default: {128 KiB: 0.137, 512 KiB: 0.245, 2 MiB: 0.333, 8 MiB: 0.625, 16 MiB: 0.724, 32 MiB: 0.759, 4 GiB: 0.842}
      all_gather: {128 KiB: 0.14, 512 KiB: 0.254, 2 MiB: 0.349, 8 MiB: 0.64, 16 MiB: 0.734, 32 MiB: 0.759, 128 MiB: 0.762, 4 GiB: 0.83}
      all_reduce: {128 KiB: 0.192, 512 KiB: 0.357, 2 MiB: 0.452, 4 MiB: 0.489, 8 MiB: 0.585, 32 MiB: 0.822, 64 MiB: 0.877, 512 MiB: 0.979, 1 GiB: 0.998, 4 GiB: 0.982}
      all_to_all: {128 KiB: 0.169, 512 KiB: 0.308, 2 MiB: 0.397, 8 MiB: 0.59, 32 MiB: 0.669, 128 MiB: 0.736, 512 MiB: 0.778, 4 GiB: 0.802}
      broadcast: {128 KiB: 0.227, 512 KiB: 0.415, 2 MiB: 0.511, 8 MiB: 0.68, 32 MiB: 0.762, 1 GiB: 0.828, 4 GiB: 0.833}
      reduce: {128 KiB: 0.24, 512 KiB: 0.438, 2 MiB: 0.532, 8 MiB: 0.684, 32 MiB: 0.758, 1 GiB: 0.843, 4 GiB: 0.848}
      reduce_scatter: {128 KiB: 0.134, 512 KiB: 0.237, 2 MiB: 0.318, 8 MiB: 0.61, 16 MiB: 0.715, 32 MiB: 0.759, 1 GiB: 0.841, 4 GiB: 0.854}
      send_recv: {128 KiB: 0.123, 512 KiB: 0.211, 2 MiB: 0.256, 4 MiB: 0.303, 8 MiB: 0.404, 32 MiB: 0.586, 64 MiB: 0.658, 128 MiB: 0.697, 1 GiB: 0.774, 4 GiB: 0.787}
    chained: true
  - name: network
    size: 2
    topology: switch # assumed
    bandwidth: 96.6 GB/s
    latency: 4.62 us # assumed
    efficiency:
      default: {64 KiB: 0.00496, 256 KiB: 0.0153, 1 MiB: 0.054, 2 MiB: 0.0948, 4 MiB: 0.156, 8 MiB: 0.239, 16 MiB: 0.337, 32 MiB: 0.441, 64 MiB: 0.525, 128 MiB: 0.56, 4 GiB: 0.564}
      all_gather: {64 KiB: 0.00509, 256 KiB: 0.0159, 1 MiB: 0.059, 2 MiB: 0.104, 4 MiB: 0.171, 8 MiB: 0.258, 16 MiB: 0.357, 32 MiB: 0.453, 64 MiB: 0.527, 128 MiB: 0.559, 4 GiB: 0.563}
      all_reduce: {64 KiB: 0.0113, 1 MiB: 0.0742, 2 MiB: 0.11, 8 MiB: 0.227, 16 MiB: 0.314, 32 MiB: 0.399, 64 MiB: 0.472, 128 MiB: 0.532, 1 GiB: 0.564, 4 GiB: 0.559}
      all_to_all: {64 KiB: 0.0223, 128 KiB: 0.0361, 256 KiB: 0.0557, 512 KiB: 0.0826, 2 MiB: 0.161, 4 MiB: 0.205, 8 MiB: 0.227, 16 MiB: 0.241, 64 MiB: 0.294, 128 MiB: 0.316, 1 GiB: 0.328, 4 GiB: 0.326}
      broadcast: {64 KiB: 0.0116, 256 KiB: 0.0411, 512 KiB: 0.0749, 1 MiB: 0.128, 2 MiB: 0.205, 4 MiB: 0.3, 8 MiB: 0.39, 32 MiB: 0.614, 64 MiB: 0.742, 128 MiB: 0.826, 1 GiB: 0.863, 4 GiB: 0.85}
      reduce: {64 KiB: 0.0123, 512 KiB: 0.0779, 1 MiB: 0.136, 2 MiB: 0.226, 4 MiB: 0.341, 8 MiB: 0.446, 32 MiB: 0.683, 64 MiB: 0.815, 128 MiB: 0.899, 1 GiB: 0.937, 4 GiB: 0.923}
      reduce_scatter: {64 KiB: 0.00484, 256 KiB: 0.0148, 1 MiB: 0.0495, 2 MiB: 0.0862, 4 MiB: 0.143, 8 MiB: 0.221, 16 MiB: 0.319, 32 MiB: 0.43, 64 MiB: 0.523, 128 MiB: 0.561, 4 GiB: 0.565}
      send_recv: {64 KiB: 0.0272, 128 KiB: 0.0485, 512 KiB: 0.145, 1 MiB: 0.234, 2 MiB: 0.34, 4 MiB: 0.442, 8 MiB: 0.502, 16 MiB: 0.525, 128 MiB: 0.506, 4 GiB: 0.501}
    scaling:
      all_reduce: {2: 0.603, 4: 1.0}
      all_to_all: {2: 0.935, 4: 1.0}
      broadcast: {2: 1.05, 4: 1.0}
      reduce: {2: 1.07, 4: 1.0}
    ring_traffic: 0.7 # assumed
    chained: true
device:
  launch: 21.8 us # assumed
  floor: 43.5 us
  launch_by_op: {all_gather: 27.2 us, all_to_all: 20.6 us, broadcast: 15.2 us, reduce: 13.7 us, send_recv: 35.4 us}
  floor_by_op: {all_gather: 47.5 us, all_to_all: 59.5 us, broadcast: 42.6 us, reduce: 40.2 us, reduce_scatter: 44.4 us, send_recv: 39.2 us}
algorithm:
  - {op: [all_reduce, all_gather, reduce_scatter], min_levels: 2, min_size_per_rank: 256 KiB, use: {name: pipeline}}
  - {op: [all_reduce], use: {name: hierarchical, levels: {server: ring, network: nhr}}}
  - {op: [all_gather, reduce_scatter], use: {name: hierarchical, levels: {server: ring, network: ring}}}
  - {op: [all_to_all], use: {name: flat, levels: mesh}}
  - {op: [broadcast, reduce], use: {name: hierarchical, levels: {server: mesh, network: nhr}}}
  - {op: [send_recv], use: {name: flat}}
calibration:
  format: 1
  rows: 168
  median_error: 0.011
  p90_error: 0.208
  measured:
    all_gather: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    all_reduce: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    all_to_all: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    broadcast: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    reduce: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    reduce_scatter: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
    send_recv: {nodes: [1, 2], ranks_per_node: [8, 8], size: [1 MiB, 16 GiB]}
  assumed:
    - device.launch
    - levels.network.latency
    - levels.network.ring_traffic
    - levels.network.topology
    - levels.server.latency
    - levels.server.topology
