# byzantine-robust at its own size, scored on held-out training images.
extends: byzantine-robust
data.validation: 0.1
eval: {split: validation, every: 300}
checkpoint.every: 100
variants:
  Reference:
    strategy.name: fedavg
    aggregator: {name: mean, weights: equal, before: none, reuse: 0}
  No attack:
  alie: {attack.name: alie}
  minmax: {attack.name: minmax}
  split: {attack.name: split}
