# Screening against the two attacks that train on real data, scored on held-out training images.
extends: byzantine-defended
data.validation: 0.1
eval.split: validation
grid:
  attack.name: [label-flip, sign-flip]
