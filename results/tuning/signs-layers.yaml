# Newer layers on traffic-signs-best, in short trials that are scored on a fifth of the training signs.
extends: traffic-signs-best
rounds: 30
data.validation: 0.2
eval: {split: validation, every: 30}
variants:
  The preset:
  Max pooling: {model.pool: max}
  Max pooling, tdBN, TET and a firing penalty:
    model: {pool: max, norm: tdbn}
    train: {tet: true, firing_penalty: 0.5}
  The twin: {model.name: cnn}
