# The backdoor on byzantine-robust's even data, with and without its codec and rule.
extends: byzantine-robust
seeds: [0, 1, 2]
attack:
  name: backdoor
variants:
  Mean:
    strategy.name: fedavg
    aggregator.name: mean
    aggregator.weights: equal
    aggregator.before: none
    aggregator.reuse: 0
  byzantine-robust:
  byzantine-robust, against an update four times as long:
    attack.scale: 4
