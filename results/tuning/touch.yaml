# The recurrent baseline of the preset touch, in short runs on a fifth of the training set.
extends: touch
data.validation: 0.2
eval: {split: validation, every: 50}
rounds: 50
model.name: gru
grid:
  train.lr: [0.06, 0.2, 0.6]
  train.weight_decay: [5e-4, 5e-3]
