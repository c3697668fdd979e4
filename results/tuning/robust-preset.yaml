# Trials for byzantine-robust at its own size, scored on held-out training images.
extends: byzantine-robust
data.validation: 0.1
eval: {split: validation, every: 300}
checkpoint.every: 100
train: {lr: 0.125, momentum: 0.9, balance: 0}
attack.name: alie
aggregator.weights: equal
variants:
  Reference, rate 0.25, momentum 0.9:
    train.lr: 0.25
    attack.name: none
    strategy.name: fedavg
    aggregator: {name: mean, before: none, reuse: 0}
  Reference, rate 0.125, momentum 0.9:
    attack.name: none
    strategy.name: fedavg
    aggregator: {name: mean, before: none, reuse: 0}
  ALIE, rate 0.125, momentum 0.9, decay 0.75: {strategy.decay: 0.75}
  ALIE, rate 0.125, momentum 0.9, decay 0.9: {strategy.decay: 0.9}
  ALIE, rate 0.125, momentum 0.9, decay 0.97: {strategy.decay: 0.97}
  ALIE, rate 0.25, momentum 0.8, decay 0.8: {train: {lr: 0.25, momentum: 0.8}}
