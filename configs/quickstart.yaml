# A spiking federation on handwritten digits: about a minute, with no download.
rounds: 15
data:
  name: digits
  image_size: 16
partition:
  kind: iid
  clients: 4
model:
  name: spiking-cnn
  steps: 6
encoder:
  name: signed-rate
train:
  lr: 0.1
  momentum: 0.9
  batch_size: 16
