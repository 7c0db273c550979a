cluster: {preset: atlas-a2, nodes: 1}
training: {model: config.json, global_batch: 8, seq_len: 512}
parallel: {tp: 2}
sweep:
  training.model.num_hidden_layers: [2, 4]
