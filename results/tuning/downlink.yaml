# The codecs of both-ways, on held-out samples.
extends: femnist
model: {name: cnn, width: 0.5}
data.image_size: 16
partition: {kind: iid, clients: 10}
strategy.fraction: 1
train: {batches: 8, rotate: 0, zoom: 0, shift: 0}
aggregator.momentum: 0.5
rounds: 60
data.validation: 0.1
eval: {split: validation, every: 60}
variants:
  Plain:
  Top-0.05: {strategy: {name: topk, kappa: 0.05, error_feedback: true}, downlink: {name: topk, kappa: 0.05}}
  Ternary: {strategy: {name: topk, kappa: 0.1, error_feedback: true}, downlink: {name: stc, sparsity: 0.1}}
  Quantised: {strategy: {name: fedpaq}, downlink: {name: fedpaq}}
