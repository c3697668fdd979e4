# Five ways to train writers whose speeds spread tenfold. In each, 21 devices work at a time.
extends: femnist
seeds: [0, 1, 2]
model: {width: 0.5, steps: 3}
data.image_size: 16
strategy.fraction: 0.2
delay.spread: 10
rounds: 40
eval.every: 2
train.lr: 0.4
aggregator.momentum: 0.8
variants:
  Waiting:
  Over-drawing: {strategy.fraction: 0.152, timing.overdraw: 1.3, rounds: 50}
  ACT: {act: {enabled: true, freeze: layers, deadline: 4}}
  Fewer steps: {train.min_steps: 1}
  Buffering: {timing: {name: buffered, buffer: 5}, rounds: 160, eval.every: 8, aggregator.momentum: 0.5}
