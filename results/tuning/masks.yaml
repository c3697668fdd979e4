# Short trials for fire-masks at half its size. Its test videos are not read, and five others stand in.
rounds: 80
task.name: segmentation
data: {name: folder, image_size: 48, classes: [background, flame], owner: video}
data.ignore: [v03_*, v07_*, v11_*, v15_*, v19_*]
data.test_owners: [1, 5, 9, 13, 17]
partition: {kind: natural, clients: 10}
model: {name: unet, width: 0.5}
train: {lr: 0.1, schedule: cosine, flip: true, batch_size: 3, batches: 1}
server_optimizer: {name: adam, lr: 0.01, tau: 1e-5}
eval.every: 20
variants:
  Batch norm:
  No batch norm: {model.batch_norm: false}
  Dice: {model.batch_norm: false, task.dice: 1}
  Dice and batch norm: {task.dice: 1}
