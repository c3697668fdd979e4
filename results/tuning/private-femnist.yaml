# The learning rates of a private spiking network and its twin, in short runs, scored on a tenth of the training set.
extends: femnist
rounds: 15
partition: {kind: iid, clients: 4}
strategy.fraction: 1
model.width: 0.5
train: {batch_size: 256, batches: 3, weight_decay: 0, label_smoothing: 0, rotate: 0, zoom: 0, shift: 0}
aggregator.momentum: 0.5
privacy: {level: sample, epsilon: 8}
data.validation: 0.1
eval: {split: validation, every: 15}
variants:
  SNN:
  CNN: {model.name: cnn}
grid:
  train.lr: [0.25, 0.7, 2]
