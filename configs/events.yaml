# An event camera's raw recordings, such as N-MNIST's, on five clients and with no encoder.
rounds: 80
data:
  name: folder
  image_size: 34
  time_bins: 5
partition:
  kind: iid
  clients: 5
model:
  name: spiking-cnn
  width: 0.5
  steps: 5
  alpha: 1.0
encoder:
  name: none
train:
  lr: 0.1
  schedule: cosine
  momentum: 0.9
  weight_decay: 5e-4
  label_smoothing: 0.1
  rotate: 10
  zoom: 0.1
  shift: 0.08
  batch_size: 16
eval:
  every: 10
