# Our best defence at laptop size: byzantine-robust, filtered layer by layer, with 200 clean images.
extends: byzantine-robust
data.validation: 0.004
aggregator:
  name: trusted-caf
  before: none
