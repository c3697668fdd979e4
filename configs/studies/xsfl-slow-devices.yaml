# Ten devices with equal shares, of which three take twice as long as the others.
extends: fire
seeds: [0, 1, 2]
partition.kind: iid
delay.slowdown: [1, 1, 1, 1, 1, 1, 1, 2, 2, 2]
variants:
  FedAvg: {act.enabled: false}
  ACT by layer: {act: {freeze: layers, speeds: measured, fisher_samples: 8}}
