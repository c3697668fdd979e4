# CIFAR-10 with differential privacy for each sample: a linear head on a frozen DINOv2.
rounds: 20
data:
  name: cifar10
partition:
  kind: iid
  clients: 10
model:
  name: pretrained
  backbone: facebook/dinov2-small
  image_size: 98
train:
  lr: 0.6
  schedule: cosine
  batch_size: 500
privacy:
  level: sample
  epsilon: 2
  delta: 1e-5
  clip: 1
eval:
  every: 5
