# DeepSeek-V3 on 2,048 H800, as its report describes the run: DualPipe, DeepEP and fp8.
# The report's 180,000 GPU-hours for 10^12 tokens make 19.9 s an iteration (arXiv:2412.19437).
cluster:
  preset: dgx-h100
  nodes: 256
  gpu: H800
  levels: {server: {bandwidth: 200 GB/s}}
training:
  model: {model_type: deepseek_v3, num_nextn_predict_layers: 1}  # The type's defaults are this model's sizes.
  global_batch: 15360
  seq_len: 4096
  precision: fp8
  pipeline_schedule: dualpipe
  dispatcher: deepep
  dispatch_dtype: fp8
  overlap: [ep, pp, dp]
  recompute: [layernorm, mla_up_proj, moe_act]
  moment_dtype: bf16
parallel: {pp: 16, ep: 64}
