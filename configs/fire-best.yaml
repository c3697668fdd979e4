# Fire surveillance on frozen DINOv2 features, which carry over to new scenery.
rounds: 20
data:
  name: fire
  image_size: 96
  validation: 0.15  # on which the alarm's threshold is chosen
partition:
  kind: unequal
  clients: 10
  ratio: 4
model:
  name: semantic-pretrained
  backbone: facebook/dinov2-small
  image_size: 98
  features: 16
  symbols: 64
  channel: awgn
  snr_db: 10
  train_snr_db: [-5, 15]  # so that one model serves at every signal-to-noise ratio
train:
  lr: 0.01
  schedule: cosine
  weight_decay: 0.05
  batch_size: 16
eval:
  every: 10
