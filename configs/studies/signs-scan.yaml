# Models for `fedsys scan` and `fedsys repair`: the training of signs-backdoor, with a tenth held out.
# Seeds 0 to 2 served to choose the scan's settings.
extends: traffic-signs-best
rounds: 30
seeds: [3, 4, 5]
data.validation: 0.1
eval.every: 30
variants:
  Small: {attack: {name: backdoor, target: 32, size: 0.15, x: 0, y: 0}}
  Medium: {attack: {name: backdoor, target: 32}}
  Large: {attack: {name: backdoor, target: 32, size: 0.35, x: 0.5, y: 0.5}}
