# Screening against flipped labels, scored on held-out training images.
extends: byzantine-cpu
strategy: {name: topk, kappa: 0.1}
aggregator.name: screening
data.validation: 0.1
eval.split: validation
attack.name: label-flip
