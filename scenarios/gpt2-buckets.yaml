# GPT-2 medium's tied embedding is 14 % of its gradients and is ready last, so no split can hide it.
# HCCL's default cut, at 96.54 % of the bytes, falls inside it, which leaves one bucket and no overlap at all.
cluster: {preset: atlas-a2, nodes: 8}
gradients: {profile: gpt2_medium, forward: 94 ms}
sweep:
  gradients.split: [hccl, {by_size: [30, 30, 26, 14]}, ddp, megatron, tuned]
