# Top-0.1 and screening under ten attacks, beside the same training with no compression or rule.
extends: byzantine-cpu
strategy: {name: topk, kappa: 0.1}
aggregator.name: screening
seeds: [0, 1, 2]
attack.std: 0.1
attack.epsilon: 1.0
variants:
  Reference: {strategy.name: fedavg, aggregator.name: mean, aggregator.weights: equal}
  Clean:
  Noise: {attack.name: noise}
  Sign flip: {attack.name: sign-flip}
  Label flip: {attack.name: label-flip}
  ALIE: {attack.name: alie}
  IPM: {attack.name: ipm}
  MinMax: {attack.name: minmax}
  MinSum: {attack.name: minsum}
  Adaptive MinMax: {attack.name: adaptive-minmax}
  Decoy: {attack.name: decoy}
  Split: {attack.name: split}
