# FedSNN-NRFE's Fig. 10: three levels of imbalance between clients.
extends: traffic-signs
seeds: [0, 1, 2]
grid:
  partition.alpha: [0.1, 0.5, 1.0]
