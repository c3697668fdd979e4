# The byzantine preset at laptop size: a quarter of the width, and four time steps.
rounds: 300
data:
  name: cifar10
  image_size: 32
partition:
  kind: iid
  clients: 20
model:
  name: spiking-vgg9
  width: 0.25
  steps: 4
  leak: 0.99
  alpha: 1.0
encoder:
  name: signed-rate
  stretch: false
train:
  lr: 1.0
  schedule: cosine
  momentum: 0.8
  weight_decay: 1e-4
  batch_size: 16
  batches: 1
aggregator:
  name: mean
  weights: equal
eval:
  every: 150
