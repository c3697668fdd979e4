# The clean training that was best on validation data, to set beside the audits of byzantine-robust.
extends: byzantine-cpu
seeds: [0, 1, 2]
train: {lr: 0.125, momentum: 0.9}
variants:
  IID:
  Dirichlet: {partition: {kind: dirichlet, alpha: 0.5}}
  Half: {strategy.fraction: 0.5}
