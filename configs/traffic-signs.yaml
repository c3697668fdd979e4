# FedSNN-NRFE on BelgiumTS at the paper's settings, non-IID.
rounds: 60
data:
  name: belgiumts
  image_size: 28
partition:
  kind: dirichlet
  clients: 20
  alpha: 0.5
model:
  name: spiking-cnn
  steps: 10
  leak: 0.9
  threshold: 1.0
  alpha: 0.3
encoder:
  name: nrfe
train:
  lr: 0.1
  batch_size: 8
  epochs: 2
strategy:
  name: fedavg
  fraction: 0.5
eval:
  every: 5
checkpoint:
  every: 1
