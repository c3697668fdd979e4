# What byzantine-defended is judged against: the attackers stay away, and the server trains too.
extends: byzantine-defended
seeds: [0, 1, 2]
attack.name: absent
strategy.name: fedavg
aggregator: {name: trusted-mean, reuse: 0}
variants:
  Even:
  Uneven: {partition: {kind: dirichlet, alpha: 0.5}}
