# The ANN's learning rate for byzantine-cpu-attacks, scored on held-out training images.
extends: byzantine-cpu
model.name: vgg9
data.validation: 0.1
eval: {split: validation, every: 300}
grid:
  train.lr: [0.03, 0.1, 0.3]
