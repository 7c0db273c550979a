# OmniPipe against the hierarchical algorithm, over sizes, on a three-level cluster.
cluster:
  levels:  # innermost first
    - {name: board,  size: 4, topology: mesh,   bandwidth: 50 GB/s,  latency: 1 us}
    - {name: server, size: 4, topology: switch, bandwidth: 191 GB/s, latency: 2 us}
    - {name: pod,    size: 8, topology: switch, bandwidth: 200 Gb/s, latency: 5 us}
collective: {op: all_reduce, size: 1 GiB, dtype: bf16}
sweep:
  collective.size: {from: 1 MiB, to: 4 GiB, factor: 4}
  algorithm: [hierarchical, omnipipe]
