# Trials for byzantine-robust, scored on held-out training images. A small network is quick.
extends: byzantine-cpu
data: {validation: 0.1, image_size: 16}
model: {name: spiking-cnn, width: 0.5, steps: 2}
eval: {split: validation, every: 300}
checkpoint.every: 300
train: {lr: 0.25, momentum: 0.9}
strategy.name: ef21
aggregator: {name: caf, before: arc}
variants:
  Reference: {strategy.name: fedavg, aggregator: {name: mean, weights: equal, before: none}}
  CAF: {aggregator.memory: 0}
  CAF with memory: {aggregator.memory: 0.99}
  Uneven reference:
    partition: {kind: dirichlet, alpha: 0.5}
    strategy.name: fedavg
    aggregator: {name: mean, weights: equal, before: none}
  Uneven CAF with memory:
    partition: {kind: dirichlet, alpha: 0.5}
    aggregator.memory: 0.99
  Half-drawn reference:
    strategy: {name: fedavg, fraction: 0.5}
    aggregator: {name: mean, weights: equal, before: none}
  Half-drawn CAF with memory:
    strategy.fraction: 0.5
    aggregator: {memory: 0.99, reuse: 10}
grid:
  attack.name: [none, alie, minmax, split, drift, mimic, label-flip, sign-flip, optimal-alie]
