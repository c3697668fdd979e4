# Updates and the server's steps, both quantised.
extends: femnist
seeds: [0, 1, 2]
model: {name: cnn, width: 0.5}
data.image_size: 16
partition: {kind: iid, clients: 10}
strategy.fraction: 1
train: {batches: 8, rotate: 0, zoom: 0, shift: 0}
aggregator.momentum: 0.5
rounds: 60
eval.every: 60
variants:
  Plain:
  Quantised both ways: {strategy.name: fedpaq, downlink.name: fedpaq}
