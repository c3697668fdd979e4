seed: 0
rounds: 4
workers: 1
gpus_per_worker: null
data:
  name: digits
  path: null
  image_size: 8
  validation: 0.0
  train_noise: 0.0
  test_noise: 0.0
  layout: null
  test_layout: null
  ignore: null
  owner: null
  test_owners: null
  axes: null
  time_bins: null
  sensor_size: null
  white_level: null
  columns: null
  reader_version: 3
partition:
  kind: iid
  clients: 5
  max_samples: 32
model:
  name: cnn
  init: null
  width: 0.125
  pool: avg
  stretch: true
  shift: false
train:
  lr: 0.1
  optimizer: sgd
  schedule: constant
  momentum: 0.0
  weight_decay: 0.0
  label_smoothing: 0.0
  tet: false
  firing_penalty: 0.0
  balance: 0.0
  flip: false
  gamma: 1.0
  rotate: 0.0
  zoom: 0.0
  shift: 0.0
  webp: false
  batch_size: 16
  epochs: 1
  batches: null
  precision: fp32
  device: auto
  cuda_graphs: false
  threads: 1
algorithm:
  name: scaffold
strategy:
  name: ef21
  fraction: 0.6
  kappa: 0.1
  decay: 0.9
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
  slowdown: 1.0
  d_max: null
attack:
  name: ipm
  fraction: 0.25
  from_round: 1
  sees: dense
  epsilon: 1.0
aggregator:
  name: mean
  before: none
  reuse: 0
  momentum: 0.0
  weights: examples
  divisor: all
server_optimizer:
  name: sgd
  lr: 1.0
eval:
  every: 4
  split: test
  max_samples: null
  false_alarms: 0.01
  links: []
metric:
  name: none
checkpoint:
  every: 10
  allow_edits: false
deploy:
  timeout: 600.0
  min_replies: null
