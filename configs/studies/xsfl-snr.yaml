# XSFL's accuracy against the channel's SNR, which is the same in training and in evaluation.
extends: fire
seeds: [0, 1, 2]
grid:
  model.channel: [awgn, rayleigh]
  model.snr_db: [-10, -5, 0, 5, 10, 20]
