# Each way to personalise femnist at half its width, scored on a fifth of each writer's training characters.
extends: femnist
model.width: 0.5
data.validation: 0.2
eval: {split: validation, every: 80}
personal.score: true
variants:
  FedAvg:
  Fine-tuning, 1 epoch at 0.01: {personal: {finetune: 1, lr: 0.01}}
  Fine-tuning, 5 epochs at 0.01: {personal: {finetune: 5, lr: 0.01}}
  Fine-tuning, 5 epochs at 0.05: {personal: {finetune: 5, lr: 0.05}}
  Fine-tuning, 15 epochs at 0.02: {personal: {finetune: 15, lr: 0.02}}
  FedPer: {personal.weights: head}
  FedPer, server momentum 0.5: {personal.weights: head, aggregator.momentum: 0.5}
  FedBN: {personal.weights: norm}
  FedBN, server momentum 0.5: {personal.weights: norm, aggregator.momentum: 0.5}
  Ditto, μ = 0.1: {algorithm: {name: ditto, mu: 0.1}}
  Ditto, μ = 1: {algorithm: {name: ditto, mu: 1}}
  Alone at 0.2: {personal.weights: all, rounds: 12, strategy.fraction: 1, train.lr: 0.2}
  Alone at 0.05: {personal.weights: all, rounds: 12, strategy.fraction: 1, train.lr: 0.05}
