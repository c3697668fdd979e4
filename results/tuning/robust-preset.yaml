# byzantine-robust at its own size, scored on held-out training images.
extends: byzantine-robust
data.validation: 0.1
eval: {split: validation, every: 300}
checkpoint.every: 100
aggregator.weights: equal
variants:
  Reference:
    strategy.name: fedavg
    aggregator: {name: mean, before: none, reuse: 0}
  Reference at half the rate:
    train.lr: 0.125
    strategy.name: fedavg
    aggregator: {name: mean, before: none, reuse: 0}
  No attack:
  alie: {attack.name: alie}
