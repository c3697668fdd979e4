# cifar10-best under the codec and the rule of byzantine-robust, and the worst attack on that.
extends: cifar10-best
seeds: [0, 1, 2]
strategy: {name: ef21, kappa: 0.1, decay: 0.8}
aggregator: {name: caf, before: arc, memory: 0.99, reuse: 10}
grid:
  attack.name: [none, collapse]
