# The Top-κ paper's Fig. 6a: the SNN under MinMax, by κ and the share of attackers. GPU work.
extends: byzantine
seeds: [0, 1, 2]
attack.name: minmax
grid:
  strategy.name: [fedavg, topk]
  strategy.kappa: [0.05, 0.06, 0.1, 0.2]
  attack.fraction: [0.25, 0.3, 0.35, 0.4]
