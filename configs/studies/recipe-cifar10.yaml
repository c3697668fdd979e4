# cifar10-best, its conventional twin, and what more work brings. It needs all 50,000 images.
extends: cifar10-best
seeds: [0, 1, 2]
variants:
  SNN:
  CNN: {model: {name: vgg9, pool: max, shift: true}}
  SNN, longer: {rounds: 1040, server_optimizer.lr: 0.04, eval.every: 1040}
  SNN, twice as wide: {rounds: 800, model.width: 0.5, server_optimizer.lr: 0.045, eval.every: 800}
