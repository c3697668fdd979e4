# traffic-signs-best, and its CNN twin under the same recipe.
extends: traffic-signs-best
seeds: [0, 1, 2]
variants:
  SNN:
  CNN: {model.name: cnn}
