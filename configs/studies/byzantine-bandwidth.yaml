# The Top-κ paper's Fig. 5: bytes and retention, with no attack. GPU work.
extends: byzantine
seeds: [0, 1, 2]
variants:
  SNN:
  # The paper's decay and momentum. Its rate of 1e-4 names no optimiser, and ours is not tuned.
  ANN: {model.name: vgg9, train.lr: 0.1, train.weight_decay: 5e-4, train.momentum: 0.9}
grid:
  strategy.name: [fedavg, topk]
