# Six ways to serve FEMNIST's writers, each at its best settings on validation data.
extends: femnist
seeds: [0, 1, 2]
model.width: 0.5
eval.every: 80
personal.score: true
variants:
  FedAvg:
  Fine-tuning: {personal: {finetune: 5, lr: 0.01}}
  FedPer: {personal.weights: head}
  FedBN: {personal.weights: norm}
  Ditto: {algorithm: {name: ditto, mu: 1}}
  Alone: {personal.weights: all, rounds: 12, strategy.fraction: 1, train.lr: 0.2}
