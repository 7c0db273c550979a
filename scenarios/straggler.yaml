# How much do one slow link and one late rank slow down an all-reduce on 1,024 ranks?
cluster:
  levels:
    - {name: server, size: 8,   topology: mesh,   bandwidth: 28 GB/s,  latency: 1 us}
    - {name: pod,    size: 128, topology: switch, bandwidth: 200 Gb/s, latency: 5 us}
collective: {op: all_reduce, size: 256 MiB}
faults:
  slow_links: [{ranks: [17], level: pod, factor: 1}]
  late_ranks: [{ranks: [3], delay: 0}]
sweep:
  faults.late_ranks.0.delay: [0, 500 us]
  faults.slow_links.0.factor: [1, 0.5, 0.1]
  algorithm: [hierarchical, omnipipe]
