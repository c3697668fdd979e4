# The ANN's learning rate at the Top-κ paper's size, in short runs, on held-out training images.
extends: byzantine
rounds: 300
model.name: vgg9
train: {weight_decay: 5e-4, momentum: 0.9}
data.validation: 0.1
eval: {split: validation, every: 300}
grid:
  train.lr: [0.01, 0.03, 0.1, 0.3]
