# FedSNN-NRFE's Fig. 9a: the share of the clients that take part in a round.
extends: traffic-signs
rounds: 200
seeds: [0, 1, 2]
variants:
  FedSNN-NRFE:
  FedCNN: {model.name: cnn}
grid:
  strategy.fraction: [0.05, 0.25, 0.5, 0.75, 1.0]
