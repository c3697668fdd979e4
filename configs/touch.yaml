# Time series, such as a robot finger's spikes, through a small fully connected spiking network.
rounds: 100
data:
  name: folder
  time_bins: 25
partition:
  kind: iid
  clients: 4
model:
  name: spiking-mlp
  steps: 25
  alpha: 1.0
encoder:
  name: none
train:
  lr: 0.2
  schedule: cosine
  momentum: 0.9
  weight_decay: 5e-3
  label_smoothing: 0.1
  batch_size: 32
eval:
  every: 10
