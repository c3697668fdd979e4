# XSFL: semantic communication for fire surveillance, on ten unequal devices with ACT.
rounds: 30
data:
  name: fire
  image_size: 96
partition:
  kind: unequal
  clients: 10
  ratio: 4
model:
  name: semantic
  symbols: 16
  channel: awgn
  snr_db: 10
train:
  lr: 0.03
  schedule: cosine
  momentum: 0.9
  weight_decay: 5e-4
  label_smoothing: 0.1
  flip: true
  batch_size: 16
act:
  enabled: true
eval:
  every: 5
