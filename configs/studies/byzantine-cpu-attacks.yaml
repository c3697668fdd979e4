# The Top-κ paper's comparison at laptop size, each attack at its strongest with 25% attackers.
extends: byzantine-cpu
seeds: [0, 1, 2]
attack.std: 0.1
attack.epsilon: 1.0
strategy.kappa: 0.1
variants:
  SNN:
  ANN: {model.name: vgg9, train.lr: 0.1}  # the best of three rates on validation data
grid:
  attack.name: [none, minmax, noise, alie, ipm, adaptive-minmax]
  strategy.name: [fedavg, topk]
