# Llama 3 70B on 256 Atlas A2 ranks: how much time do interleaving and overlap save?
cluster: {preset: atlas-a2, nodes: 32}
training:
  model:
    model_type: llama
    num_hidden_layers: 80
    hidden_size: 8192
    num_attention_heads: 64
    num_key_value_heads: 8
    intermediate_size: 28672
    vocab_size: 128256
  global_batch: 256
  micro_batch: 1
  seq_len: 4096
parallel: {tp: 8, pp: 4}
sweep:
  training.virtual_stages: [1, 5]
  training.overlap: [[], [tp, pp, dp]]
