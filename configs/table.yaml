# A table of your own, as a classification or a regression: give data.path and data.target.
rounds: 20
data:
  name: table
partition:
  clients: 5
model:
  name: mlp
  dropout: 0.3
train:
  lr: 0.1
  schedule: cosine
  momentum: 0.9
  batch_size: 16
eval:
  false_alarms: null  # a yes or no is no alarm, unless you give a share here
