# byzantine-cpu with a tenth of the coordinates sent, under a rule that has a proof behind it.
extends: byzantine-cpu
train:
  lr: 0.25
  balance: 0.6
strategy:
  name: ef21
  kappa: 0.1
  decay: 0.8
aggregator:
  name: caf
  before: arc
  memory: 0.99
  reuse: 10
