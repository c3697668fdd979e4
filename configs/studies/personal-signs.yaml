# Six ways to serve clients with traffic signs at Dirichlet 0.1, each at its best settings on validation data.
extends: traffic-signs-frugal
seeds: [0, 1, 2]
rounds: 30
model.width: 0.5
partition.alpha: 0.1
eval.every: 30
personal.score: true
variants:
  FedAvg: {aggregator.momentum: 0.5}
  Fine-tuning: {personal: {finetune: 10, lr: 0.1}, aggregator.momentum: 0.5}
  FedPer: {personal.weights: head, aggregator.momentum: 0.5}
  FedBN: {personal.weights: norm}
  Ditto: {algorithm: {name: ditto, mu: 1}, aggregator.momentum: 0.5}
  Alone: {personal.weights: all, rounds: 15, strategy.fraction: 1, train.lr: 0.2}
