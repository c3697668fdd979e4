# FedSNN-NRFE's Fig. 7a: the height of the surrogate gradient.
extends: traffic-signs
seeds: [0, 1, 2]
grid:
  model.alpha: [0.1, 0.3, 0.5, 1.0]
