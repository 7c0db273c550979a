# Two 4-device meshes joined by PCIe, where HCCL picks OmniPipe from 4 MiB per rank: what it gains on `parallel`.
cluster: {preset: pcie-8}
collective: {op: all_gather, size: 1 GiB}
sweep:
  collective.op: [all_gather, reduce_scatter, all_reduce]
  collective.size: [32 MiB, 1 GiB]
  algorithm: [hccl, parallel, hierarchical, {name: omnipipe, planning_bandwidth: pcie-8}]
