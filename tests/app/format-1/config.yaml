seed: 0
rounds: 8
workers: 1
gpus_per_worker: null
data:
  name: digits
  path: null
  image_size: 8
  validation: 0.0
  train_noise: 0.0
  test_noise: 0.0
partition:
  kind: unequal
  clients: 2
  max_samples: null
  ratio: 4.0
model:
  name: spiking-cnn
  init: null
  width: 0.25
  steps: 3
  leak: 0.9
  threshold: 1.0
  alpha: 0.3
  fused: true
  triton: false
encoder:
  name: signed-rate
  gain: 1.0
  stretch: true
train:
  lr: 0.1
  schedule: constant
  momentum: 0.9
  weight_decay: 0.0
  label_smoothing: 0.0
  flip: false
  batch_size: 16
  epochs: 1
  batches: null
  precision: auto
  device: auto
  cuda_graphs: false
  threads: 1
strategy:
  name: stc
  fraction: 1.0
  error_feedback: true
  sparsity: 0.1
act:
  enabled: true
  clusters: 2
  fisher_samples: 16
  deadline: null
delay:
  cpu_hz: 2000000000.0
  cycles_per_operation: 1.0
  gain_db: -50.0
  noise_dbm_per_hz: -174.0
  interference_w: 0.0
  uplink_w: 0.01
  uplink_hz: 1000000.0
  downlink_w: 1.0
  downlink_hz: 20000000.0
  d_max: null
attack:
  name: none
aggregator:
  name: mean
  before: none
  weights: examples
  divisor: all
eval:
  every: 8
  split: test
  max_samples: null
checkpoint:
  every: 10
deploy:
  timeout: 600.0
  min_replies: 1
