# The models on which the settings of scan and repair were chosen. Their seeds are in no other study.
extends: traffic-signs-best
rounds: 30
seed: 100
data.validation: 0.1
attack: {name: backdoor, target: 32}
eval: {split: validation, every: 30}
variants:
  Backdoor: {attack: {size: 0.2, x: 0.2, y: 0.8}}
