# Flames pixel by pixel: a client for each video, scored on videos that none of them has seen.
rounds: 270
task:
  name: segmentation
  dice: 1
data:
  name: folder
  image_size: 96
  classes: [background, flame]
  owner: video
  test_owners: [3, 7, 11, 15, 19]  # every fourth
partition:
  kind: natural
  clients: 15
strategy:
  fraction: 0.34
model:
  name: unet
  depth: 2
  batch_norm: false  # a client's batch is all of one scene
train:
  lr: 0.1
  schedule: cosine
  flip: true
  batch_size: 2
  batches: 1  # the frames of a video are much alike
server_optimizer:
  name: adam
  lr: 0.01
  tau: 1e-5
eval:
  every: 30
