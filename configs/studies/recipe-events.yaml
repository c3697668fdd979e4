# The preset events, over three seeds.
extends: events
seeds: [0, 1, 2]
variants:
  SNN:
