# Three rules against two attacks on the digits: a first sweep, with no download.
extends: quickstart
rounds: 20
partition.clients: 8
model.width: 0.5
eval.every: 4
seeds: [0, 1]
grid:
  aggregator.name: [mean, trimmed-mean, multi-krum]
  attack.name: [none, sign-flip, minmax]
