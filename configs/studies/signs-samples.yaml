# FedSNN-NRFE's Fig. 9b: the images that each client holds.
extends: traffic-signs
seeds: [0, 1, 2]
variants:
  FedSNN-NRFE:
  FedCNN: {model.name: cnn}
grid:
  partition.max_samples: [100, 150, 200]
