# XSFL's Figs. 3 to 5: its five schemes on equal settings, and ACT under a deadline.
extends: fire
data.validation: 0.1  # FTTQ's server needs it, so every scheme goes without these pictures
seeds: [0, 1, 2]
variants:
  FedAvg: {act.enabled: false}
  STC: {act.enabled: false, strategy.name: stc}
  FTTQ: {act.enabled: false, strategy.name: fttq}
  FedPAQ: {act.enabled: false, strategy.name: fedpaq}
  XSFL:
  # 70% of FedAvg's round on fire-96.zip. A device that missed it would be dropped.
  Deadline ACT: {act.deadline: 4.39, delay.d_max: 4.39}
