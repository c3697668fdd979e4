# Trials for traffic-signs-best, scored on a fifth of the training signs. A narrow CNN is quick.
extends: traffic-signs
data.validation: 0.2
eval: {split: validation, every: 10}
rounds: 70
model: {name: cnn, width: 0.5}
train: {lr: 0.2, schedule: cosine, batch_size: 16, epochs: 1, weight_decay: 5e-4}
train.label_smoothing: 0.1
train.balance: 0.6
train.rotate: 8
train.zoom: 0.1
train.shift: 0.05
aggregator.momentum: 0.85
variants:
  CNN:
  CNN, with twice the movement: {train: {rotate: 15, zoom: 0.2, shift: 0.1}}
  CNN, with gamma: {train.gamma: 2}
  SNN:
    rounds: 100
    model: {name: spiking-cnn, width: 1.0, steps: 3, alpha: 1.0}
    encoder.name: sigma-delta
