# A spiking federation on all of CIFAR-10, with a recipe of our own, chosen on validation data.
rounds: 600
data:
  name: cifar10
  image_size: 32
partition:
  kind: iid
  clients: 20
model:
  name: spiking-vgg9
  width: 0.25
  steps: 2
  norm: tdbn
  leak: 0.9
  alpha: 1.0
encoder:
  name: direct
train:
  lr: 0.4
  schedule: cosine
  weight_decay: 5e-4
  label_smoothing: 0.1
  flip: true
  batch_size: 32
  batches: 1
aggregator:
  weights: equal
server_optimizer:
  name: muon
  lr: 0.05
eval:
  every: 300
checkpoint:
  every: 50
