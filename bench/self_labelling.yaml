# The recipe that `init` writes for a quarter of an hour, with an int8 cache. self_labelling.py fills in the data.
name: korean
init_from_pretrained_model: nvidia/parakeet-tdt-0.6b-v3
model:
  tokenizer: {update_tokenizer: true, dir: "???"}
  vocabulary_change: renew
  log_prediction: false
  freeze_batch_norm: true
  standardize_encoder_output: true
  frame_cache: {layers: 19, int8: true, channel_dropout: 0.1, time_dropout: 0.03}
  encoder_output_dropout: 0.35
  lora: {rank: 32, alpha: 64, modules: [linear_q, linear_k, linear_v, linear_out, feed_forward, conv]}
  spec_augment: null
  encoder: {n_layers: 20}
  decoder: {prednet: {pred_hidden: 256, pred_rnn_layers: 1, dropout: 0.2}}
  joint: {jointnet: {joint_hidden: 256, dropout: 0.1}}
  loss: {loss_name: default}
  train_ds: {manifest_filepath: "???", batch_size: 8, shuffle: true}
  optim:
    name: adamw
    lr: 2.0e-3
    betas: [0.9, 0.98]
    weight_decay: 0.1
    sched: {name: CosineAnnealing, warmup_ratio: 0.05, min_lr: 1.0e-5}
  optim_param_groups: {encoder: {lr: 1.5e-3}}
trainer: {precision: bf16, max_steps: 2000, gradient_clip_val: 5, log_every_n_steps: 100}
exp_manager: {create_tensorboard_logger: false, create_checkpoint_callback: false}
