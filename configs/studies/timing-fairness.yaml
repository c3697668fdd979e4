# What buffering costs slow devices that hold digits which the others lack.
extends: quickstart
seeds: [0, 1, 2]
model.name: mlp
partition: {kind: dirichlet, alpha: 0.02, clients: 9}
train: {batches: 5, lr: 0.05, momentum: 0}
aggregator.weights: equal
delay: {spread: 10, cpu_hz: 1e7}
personal.score: true
rounds: 100
eval.every: 300
variants:
  Waiting:
  Buffering: {timing: {name: buffered, buffer: 3}, rounds: 300}
  Buffering, no discount: {timing: {name: buffered, buffer: 3, discount: 0}, rounds: 300}
