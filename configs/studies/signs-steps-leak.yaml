# FedSNN-NRFE's Figs. 7b, 7c and 8: time steps against the leak.
extends: traffic-signs
seeds: [0, 1, 2]
grid:
  model.steps: [5, 10, 15, 20]
  model.leak: [0.8, 0.9, 0.99]
