# The Top-κ paper's central claim, on cifar10-best.
extends: cifar10-best
seeds: [0, 1, 2]
variants:
  Clean:
  MinMax: {attack.name: minmax}
  MinMax, Top-0.1: {attack.name: minmax, strategy.name: topk}
