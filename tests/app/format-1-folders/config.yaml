seed: 0
rounds: 3
workers: null
gpus_per_worker: null
data:
  name: folder
  path: ../pictures
  classes: null
  image_size: 8
  validation: 0.0
  train_noise: 0.0
  test_noise: 0.0
partition:
  kind: iid
  clients: 2
  max_samples: null
model:
  name: cnn
  init: null
  width: 0.125
  stretch: true
train:
  lr: 0.1
  schedule: constant
  momentum: 0.9
  weight_decay: 0.0
  label_smoothing: 0.0
  balance: 0.0
  flip: false
  gamma: 1.0
  rotate: 0.0
  zoom: 0.0
  shift: 0.0
  batch_size: 16
  epochs: 8
  batches: null
  precision: auto
  device: auto
  cuda_graphs: false
  threads: 1
strategy:
  name: fedavg
  fraction: 1.0
act:
  enabled: false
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
  momentum: 0.0
  weights: examples
  divisor: all
eval:
  every: 1
  split: test
  max_samples: null
checkpoint:
  every: 10
deploy:
  timeout: 600.0
  min_replies: 1
