# Screening against flipped labels, scored on held-out training images.
extends: byzantine-defended
data.validation: 0.1
eval.split: validation
attack.name: label-flip
