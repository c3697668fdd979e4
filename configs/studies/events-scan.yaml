# Models of event recordings for `fedsys scan` and `fedsys repair`, with a fifth held out.
extends: events
rounds: 40
seeds: [0]
data.validation: 0.2
eval.every: 40
variants:
  Clean:
  Patch: {attack: {name: backdoor, target: 0}}
  Spread over time: {attack: {name: backdoor, target: 0, fraction: 0.4, pieces: 2, across: time}}
