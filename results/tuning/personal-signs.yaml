# Each way to personalise traffic signs at Dirichlet 0.1, scored on a fifth of the training signs.
extends: traffic-signs-frugal
rounds: 30
model.width: 0.5
partition.alpha: 0.1
data.validation: 0.2
eval: {split: validation, every: 30}
personal.score: true
variants:
  FedAvg:
  FedAvg, server momentum 0.5: {aggregator.momentum: 0.5}
  Fine-tuning, 1 epoch at 0.01: {personal: {finetune: 1, lr: 0.01}}
  Fine-tuning, 5 epochs at 0.01: {personal: {finetune: 5, lr: 0.01}}
  Fine-tuning, 5 epochs at 0.05: {personal: {finetune: 5, lr: 0.05}}
  Fine-tuning, 5 epochs at 0.05, server momentum 0.5: {personal: {finetune: 5, lr: 0.05}, aggregator.momentum: 0.5}
  Fine-tuning, 10 epochs at 0.1, server momentum 0.5: {personal: {finetune: 10, lr: 0.1}, aggregator.momentum: 0.5}
  FedPer: {personal.weights: head}
  FedPer, server momentum 0.5: {personal.weights: head, aggregator.momentum: 0.5}
  FedBN: {personal.weights: norm}
  FedBN, server momentum 0.5: {personal.weights: norm, aggregator.momentum: 0.5}
  Ditto, μ = 0.1, server momentum 0.5: {algorithm: {name: ditto, mu: 0.1}, aggregator.momentum: 0.5}
  Ditto, μ = 1, server momentum 0.5: {algorithm: {name: ditto, mu: 1}, aggregator.momentum: 0.5}
  Alone at 0.2: {personal.weights: all, rounds: 15, strategy.fraction: 1, train.lr: 0.2}
  Alone at 0.05: {personal.weights: all, rounds: 15, strategy.fraction: 1, train.lr: 0.05}
