# Flames pixel by pixel: a client for each video, scored on videos that none of them has seen.
rounds: 30
task:
  name: segmentation
data:
  name: folder
  image_size: 96
  classes: [background, flame]
  owner: video
  test_owners: [3, 7, 11, 15, 19]  # every fourth
partition:
  kind: natural
  clients: 15
model:
  name: unet
  width: 0.5
train:
  optimizer: adamw
  lr: 0.003
  flip: true
  batch_size: 5
eval:
  every: 10
