# Six trials for each method of signs-baselines, scored on a fifth of the training signs.
extends: traffic-signs
rounds: 30
partition.alpha: 0.1
model: {steps: 3, alpha: 1.0}
encoder.name: sigma-delta
train: {batch_size: 16, epochs: 1, schedule: cosine}
eval.every: 10
checkpoint.every: 10
data.validation: 0.2
eval.split: validation
variants:
  FedAvg, rate 0.1: {train.lr: 0.1}
  FedAvg, rate 0.3: {train.lr: 0.3}
  FedAvg, rate 1.0: {train.lr: 1.0}
  FedAvg, rate 3.0: {train.lr: 3.0}
  FedAvg, rate 10.0: {train.lr: 10.0}
  FedAvg, rate 1.0, server 2: {train.lr: 1.0, server_optimizer.lr: 2}
  FedProx, rate 1.0, mu 0.001: {algorithm: {name: fedprox, mu: 0.001}, train.lr: 1.0}
  FedProx, rate 1.0, mu 0.01: {algorithm: {name: fedprox, mu: 0.01}, train.lr: 1.0}
  FedProx, rate 1.0, mu 0.1: {algorithm: {name: fedprox, mu: 0.1}, train.lr: 1.0}
  FedProx, rate 0.5, mu 0.001: {algorithm: {name: fedprox, mu: 0.001}, train.lr: 0.5}
  FedProx, rate 2.0, mu 0.001: {algorithm: {name: fedprox, mu: 0.001}, train.lr: 2.0}
  FedProx, rate 1.0, mu 0.001, server 2:
    {algorithm: {name: fedprox, mu: 0.001}, train.lr: 1.0, server_optimizer.lr: 2}
  SCAFFOLD, rate 0.1: {algorithm.name: scaffold, train.lr: 0.1}
  SCAFFOLD, rate 0.3: {algorithm.name: scaffold, train.lr: 0.3}
  SCAFFOLD, rate 0.5: {algorithm.name: scaffold, train.lr: 0.5}
  SCAFFOLD, rate 1.0: {algorithm.name: scaffold, train.lr: 1.0}
  SCAFFOLD, rate 0.3, server 2: {algorithm.name: scaffold, train.lr: 0.3, server_optimizer.lr: 2}
  SCAFFOLD, rate 0.5, server 2: {algorithm.name: scaffold, train.lr: 0.5, server_optimizer.lr: 2}
  FedAdam, rate 1.0, server 0.01: {server_optimizer: {name: adam, lr: 0.01}, train.lr: 1.0}
  FedAdam, rate 1.0, server 0.03: {server_optimizer: {name: adam, lr: 0.03}, train.lr: 1.0}
  FedAdam, rate 1.0, server 0.1: {server_optimizer: {name: adam, lr: 0.1}, train.lr: 1.0}
  FedAdam, rate 0.3, server 0.03: {server_optimizer: {name: adam, lr: 0.03}, train.lr: 0.3}
  FedAdam, rate 0.3, server 0.03, beta1 0.5:
    {server_optimizer: {name: adam, lr: 0.03, beta1: 0.5}, train.lr: 0.3}
  FedAdam, rate 1.0, server 0.03, beta1 0.5:
    {server_optimizer: {name: adam, lr: 0.03, beta1: 0.5}, train.lr: 1.0}
