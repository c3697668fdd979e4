# The preset touch and its conventional baseline, over three seeds.
extends: touch
seeds: [0, 1, 2]
variants:
  SNN:
  GRU: {model.name: gru, train: {lr: 0.6, weight_decay: 5e-4}}
