# The federation of traffic-signs, with a recipe of our own that was chosen on validation data.
extends: traffic-signs
rounds: 150
model:
  steps: 3
  alpha: 1.0
encoder:
  name: sigma-delta
train:
  lr: 0.2
  schedule: cosine
  weight_decay: 5e-4
  label_smoothing: 0.1
  balance: 0.6
  gamma: 2
  rotate: 8
  zoom: 0.1
  shift: 0.05
  batch_size: 16
  epochs: 1
aggregator:
  momentum: 0.85
eval:
  every: 10
checkpoint:
  every: 10
