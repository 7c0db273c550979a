# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
# Figures are fitted unless marked as assumed.
levels:
  - name: server
    size: 8
    topology: mesh # assumed
    bandwidth: 12.59 GB/s
    latency: 1.02 us # assumed
    efficiency:
      default: {2 MiB: 0.999, 4 GiB: 0.979}
  - name: network
    size: 1
    topology: switch # assumed
    bandwidth: 25 GB/s # assumed
    latency: 5 us # assumed
device:
  launch: 17.5 us
  floor: 20.1 us
algorithm: # assumed
  - {op: [all_reduce, all_gather, reduce_scatter], min_levels: 2, min_size_per_rank: 256 KiB, use: {name: pipeline}}
  - {op: [all_reduce, broadcast, reduce], use: {name: hierarchical, levels: {server: mesh, network: nhr}}}
  - {op: [all_gather, reduce_scatter], use: {name: hierarchical, levels: {server: mesh, network: ring}}}
  - {op: [all_to_all], use: {name: hierarchical, levels: {server: mesh, network: pairwise}}}
  - {op: [send_recv], use: {name: flat}}
calibration:
  format: 1
  sources: [times.csv]
  rows: 5
  median_error: 0.005
  p90_error: 0.008
  measured:
    all_reduce: {nodes: [1, 1], ranks_per_node: [8, 8], size: [1 KiB, 64 MiB]}
  assumed:
    - algorithm
    - levels.network.bandwidth
    - levels.network.latency
    - levels.network.topology
    - levels.server.latency
    - levels.server.topology
