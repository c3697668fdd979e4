# The Top-κ paper's Figs. 3, 6b and 7 for ALIE and MinMax, by the share of attackers. GPU work.
extends: byzantine
seeds: [0, 1, 2]
variants:
  SNN:
  # The paper's decay and momentum. Its rate of 1e-4 names no optimiser, and ours is not tuned.
  ANN: {model.name: vgg9, train.lr: 0.1, train.weight_decay: 5e-4, train.momentum: 0.9}
grid:
  strategy.name: [fedavg, topk]
  attack.name: [none, alie, minmax]
  attack.fraction: [0.25, 0.3, 0.35, 0.4]
