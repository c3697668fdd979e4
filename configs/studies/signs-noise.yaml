# FedSNN-NRFE's Fig. 9c: salt-and-pepper noise on the training images.
extends: traffic-signs
seeds: [0, 1, 2]
variants:
  FedSNN-NRFE:
  FedCNN: {model.name: cnn}
grid:
  data.train_noise: [0.1, 0.2, 0.4]
