# The Top-κ paper's central claim, with the settings of its first author's later code.
extends: byzantine-cpu
seeds: [0]
attack.name: minmax
variants:
  SGD, Top-κ:
    strategy: {name: topk, kappa: 0.1}
    aggregator.divisor: senders
  AdamW:
    train: {optimizer: adamw, lr: 0.003}
  AdamW, Top-κ:
    train: {optimizer: adamw, lr: 0.003}
    strategy: {name: topk, kappa: 0.02}
    aggregator.divisor: senders
