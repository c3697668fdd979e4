# The Top-κ paper's Figs. 3 and 7 for Noise and IPM, at each of its strengths. GPU work.
extends: byzantine
seeds: [0, 1, 2]
variants:
  SNN:
  # The paper's decay and momentum. Its rate of 1e-4 names no optimiser, and ours is not tuned.
  ANN: {model.name: vgg9, train.lr: 0.1, train.weight_decay: 5e-4, train.momentum: 0.9}
grid:
  strategy.name: [fedavg, topk]
  attack.name: [none, noise, ipm]
  attack.std: [0.005, 0.01, 0.05, 0.1]
  attack.epsilon: [0.1, 0.2, 0.5, 1.0]
