# Mixtral 8x7B on 128 Atlas A3 ranks: what do expert parallelism and uneven routing cost?
cluster: {preset: atlas-a3, nodes: 8}
training:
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
  global_batch: 512
  micro_batch: 1
  seq_len: 4096
  overlap: [dp]
parallel: {tp: 2, pp: 4}
sweep:
  parallel.ep: [2, 8]
  training.routing_imbalance: [1, 1.5]
