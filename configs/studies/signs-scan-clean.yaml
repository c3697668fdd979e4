# As signs-scan, with no attack, to count the scan's false alarms.
extends: traffic-signs-best
rounds: 30
seeds: [3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
data.validation: 0.1
eval.every: 30
