# Trials for byzantine-robust on uneven data and a small network, scored on held-out training images.
extends: byzantine-cpu
data: {validation: 0.1, image_size: 16}
partition: {kind: dirichlet, alpha: 0.5}
model: {name: spiking-cnn, width: 0.5, steps: 2}
eval: {split: validation, every: 300}
checkpoint.every: 300
train: {lr: 0.25, momentum: 0.9}
variants:
  Reference:
  Label flip:
    attack.name: label-flip
    strategy.name: ef21
    aggregator: {name: caf, before: arc, memory: 0.99}
grid:
  train.balance: [0, 0.6, 1]
