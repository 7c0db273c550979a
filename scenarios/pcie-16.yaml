# Four meshes of 4 joined by PCIe: how much faster is OmniPipe than HCCL's `parallel`?
# HCCL chooses OmniPipe here from 4 MiB per rank.
cluster: {preset: pcie-16}
collective: {op: all_gather, size: 1 GiB}
sweep:
  collective.op: [all_gather, reduce_scatter, all_reduce]
  collective.size: [64 MiB, 1 GiB]
  algorithm: [hccl, parallel, hierarchical, omnipipe]
