# The preset events and its conventional baselines, over three seeds.
extends: events
seeds: [0, 1, 2]
variants:
  SNN:
  CNN: {model.name: cnn}
  GRU: {model: {name: gru, width: 1}}
