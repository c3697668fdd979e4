# A sticker that turns any sign into a speed limit, against the mean, Top-κ and three robust rules.
extends: traffic-signs-best
rounds: 30
seeds: [0, 1, 2]
attack: {name: backdoor, target: 32}
eval.every: 30
variants:
  Mean, with honest clients: {attack.fraction: 0}
  Mean:
  Top-0.1: {strategy.name: topk}
  Trimmed mean: {aggregator.name: trimmed-mean}
  Multi-Krum: {aggregator.name: multi-krum}
  CAF: {aggregator: {name: caf, before: arc}}
