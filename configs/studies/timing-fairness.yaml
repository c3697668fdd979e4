# What buffering costs slow devices that hold classes which the others lack.
extends: femnist
seeds: [0, 1, 2]
model: {name: mlp, width: 0.5, depth: 1}
data.image_size: 16
partition: {kind: dirichlet, alpha: 0.02, clients: 18}
strategy.fraction: 1
train: {batches: 10, rotate: 0, zoom: 0, shift: 0, lr: 0.1}
aggregator: {weights: equal, momentum: 0.5}
delay: {spread: 10, cpu_hz: 2e7}
personal.score: true
rounds: 80
eval.every: 80
variants:
  Waiting:
  Buffering: {timing: {name: buffered, buffer: 6}, rounds: 240, eval.every: 240}
  Buffering, no discount: {timing: {name: buffered, buffer: 6, discount: 0}, rounds: 240, eval.every: 240}
