# byzantine-cpu with a tenth of the coordinates sent, and a rule that screens out attackers.
extends: byzantine-cpu
strategy:
  name: topk
  kappa: 0.1
aggregator:
  name: screening
