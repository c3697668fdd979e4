# The learning rate and the server's momentum of each way in femnist-timing, on held-out samples.
extends: femnist
model: {width: 0.5, steps: 3}
data.image_size: 16
strategy.fraction: 0.2
delay.spread: 10
rounds: 40
data.validation: 0.1
eval: {split: validation, every: 10}
variants:
  Waiting:
  Over-drawing: {strategy.fraction: 0.152, timing.overdraw: 1.3, rounds: 50}
  ACT: {act: {enabled: true, freeze: layers, deadline: 4}}
  Fewer steps: {train.min_steps: 1}
  Buffering: {timing: {name: buffered, buffer: 5}, rounds: 160}
grid:
  train.lr: [0.2, 0.4]
  aggregator.momentum: [0.5, 0.8]
