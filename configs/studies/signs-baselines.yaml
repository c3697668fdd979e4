# FedAvg, FedProx, SCAFFOLD and FedAdam on very uneven traffic signs, tuned on validation data.
extends: traffic-signs
rounds: 30
partition.alpha: 0.1
model: {steps: 3, alpha: 1.0}
encoder.name: sigma-delta
train: {batch_size: 16, epochs: 1, schedule: cosine}
eval.every: 10
checkpoint.every: 10
seeds: [0, 1, 2]
variants:
  FedAvg: {train.lr: 1.0, server_optimizer.lr: 2}
  FedProx: {algorithm: {name: fedprox, mu: 0.001}, train.lr: 1.0, server_optimizer.lr: 2}
  SCAFFOLD: {algorithm.name: scaffold, train.lr: 0.3, server_optimizer.lr: 2}
  FedAdam: {server_optimizer: {name: adam, lr: 0.03, beta1: 0.5}, train.lr: 1.0}
