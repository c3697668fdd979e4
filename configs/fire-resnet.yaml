# Fire surveillance on a ResNet-18 that trains whole. It is quick, and needs pictures from its site.
rounds: 6
data:
  name: fire
  image_size: 96
  validation: 0.15  # on which the alarm's threshold is chosen
partition:
  kind: unequal
  clients: 10
  ratio: 4
model:
  name: semantic-resnet18
  stages: 3
  pooling: max+mean
  features: 16
  symbols: 64
  channel: awgn
  snr_db: 10
  train_snr_db: [-5, 15]
train:
  optimizer: adamw
  lr: 0.003
  schedule: cosine
  weight_decay: 0.01
  label_smoothing: 0.1
  flip: true
  batch_size: 16
eval:
  every: 3
