# How much oversubscription of the spine can a job tolerate?
# The job is Mixtral 8x7B on 128 H100s, in 4 leaves of 4 nodes.
# With pp 1 all gradients cross the spine. With pp 4 each stage fills a leaf, and only activations cross it.
cluster:
  levels:
    - {name: nvlink, size: 8, topology: switch, bandwidth: 450 GB/s, latency: 2 us}
    - {name: leaf,   size: 4, topology: switch, bandwidth: 400 Gb/s, latency: 5 us}
    - {name: spine,  size: 4, topology: switch, shares_port: true, latency: 8 us, oversubscription: 1}
training:
  gpu: H100
  model:
    model_type: mixtral
    num_hidden_layers: 32
    hidden_size: 4096
    num_attention_heads: 32
    num_key_value_heads: 8
    intermediate_size: 14336
    num_local_experts: 8
    num_experts_per_tok: 2
    vocab_size: 32000
  global_batch: 128
  micro_batch: 1
  seq_len: 4096
parallel: {tp: 8, ep: 4}
sweep:
  parallel.pp: [1, 4]
  cluster.levels.spine.oversubscription: [1, 2, 4, 8, 16]
