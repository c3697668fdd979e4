# Spiking VGG9 on CIFAR-10 at the size of the Top-κ paper. It needs a GPU.
rounds: 2000
data:
  name: cifar10
  image_size: 32
partition:
  kind: iid
  clients: 20
model:
  name: spiking-vgg9
  steps: 25
  leak: 0.99
encoder:
  name: signed-rate
  gain: 0.5
  stretch: false
train:
  lr: 0.1
  momentum: 0.95
  weight_decay: 1e-4
  batch_size: 32
  batches: 1
aggregator:
  name: mean
  weights: equal
eval:
  every: 50
checkpoint:
  every: 50
