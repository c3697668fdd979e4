# The preset touch, over three seeds.
extends: touch
seeds: [0, 1, 2]
variants:
  SNN:
