# The Top-κ paper's Fig. 6a at laptop size: the SNN under MinMax with 25% attackers, by κ.
extends: byzantine-cpu
seeds: [0, 1, 2]
attack.name: minmax
grid:
  strategy.name: [fedavg, topk]
  strategy.kappa: [0.05, 0.06, 0.1, 0.2]
