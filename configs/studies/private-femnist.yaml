# A spiking network and its twin, from scratch on FEMNIST at ε = 8 for a sample.
extends: femnist
rounds: 30
partition: {kind: iid, clients: 4}
strategy.fraction: 1
model.width: 0.5
train: {batch_size: 256, batches: 6, weight_decay: 0, label_smoothing: 0, rotate: 0, zoom: 0, shift: 0}
aggregator.momentum: 0.5
privacy: {level: sample, epsilon: 8}
variants:
  SNN: {train.lr: 0.7}
  CNN: {model.name: cnn, train.lr: 0.7}
