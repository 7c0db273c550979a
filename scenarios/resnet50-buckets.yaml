# How much of ResNet-50's gradient traffic does each split overlap with the backward pass?
# `omnipipe tune` prints the best split for each network.
cluster:
  device: a2
  levels:
    - {name: server,  size: 8,  topology: mesh,   bandwidth: 18.3 GB/s, latency: 10 us}
    - {name: network, size: 16, topology: switch, bandwidth: 25 Gb/s,   latency: 30 us}
algorithm: hierarchical
gradients: {profile: resnet50, forward: 41 ms}
sweep:
  cluster.levels.network.bandwidth: [5 Gb/s, 25 Gb/s]
  gradients.split: [{by_size: [100]}, hccl, {by_size: [60, 20, 20]}, ddp, tuned]
