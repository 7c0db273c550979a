# Llama 3 8B on 128 ranks: what does OmniPipe gain, and what does one slow network link cost?
cluster: {preset: atlas-a2, nodes: 16}
training:
  model:
    model_type: llama
    num_hidden_layers: 32
    hidden_size: 4096
    num_attention_heads: 32
    num_key_value_heads: 8
    intermediate_size: 14336
    vocab_size: 128256
  global_batch: 128
  micro_batch: 1
  seq_len: 4096
parallel: {tp: 2}
faults:
  slow_links: [{ranks: [17], level: network, factor: 1}]
sweep:
  faults.slow_links.0.factor: [1, 0.25]
  algorithm: [hierarchical, omnipipe]
