# FedSNN-NRFE's Table II: three methods on its IID and non-IID splits, and the centralised SNN.
extends: traffic-signs
seeds: [0, 1, 2]
variants:
  FedSNN-NRFE non-IID:
  FedSNN non-IID: {encoder.name: gaussian}
  FedCNN non-IID: {model.name: cnn}
  FedSNN-NRFE IID: {partition.kind: balanced}
  FedSNN IID: {partition.kind: balanced, encoder.name: gaussian}
  FedCNN IID: {partition.kind: balanced, model.name: cnn}
  # As many passes over the data as 60 federated rounds make.
  Centralised SNN: {partition.clients: 1, rounds: 30}
