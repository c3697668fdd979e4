# The conventional baselines of the preset events, in short runs on a fifth of the training set.
extends: events
data.validation: 0.2
eval: {split: validation, every: 15}
rounds: 15
variants:
  CNN, 0.03: {model.name: cnn, train.lr: 0.03}
  CNN, 0.1: {model.name: cnn}
  CNN, 0.3: {model.name: cnn, train.lr: 0.3}
  CNN, max pooling: {model: {name: cnn, pool: max}}
  GRU, 0.1: {model: {name: gru, width: 1}}
  GRU, 0.3: {model: {name: gru, width: 1}, train.lr: 0.3}
  GRU, AdamW: {model: {name: gru, width: 1}, train: {optimizer: adamw, lr: 0.003}}
