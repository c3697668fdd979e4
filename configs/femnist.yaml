# Handwriting by writer: a client for each of FEMNIST's writers, and a tenth of them in each round.
rounds: 80
data:
  name: femnist
partition:
  kind: natural
  clients: 105
strategy:
  fraction: 0.105
model:
  name: spiking-cnn
  steps: 2
  alpha: 1.0
encoder:
  name: direct
train:
  lr: 0.2
  schedule: cosine
  weight_decay: 5e-4
  label_smoothing: 0.1
  rotate: 8
  zoom: 0.1
  shift: 0.05
  batch_size: 16
aggregator:
  momentum: 0.85
eval:
  every: 10
