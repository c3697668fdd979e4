# Short trials for fire-masks. Its test videos are not read, and five of the others stand in.
rounds: 90
task: {name: segmentation, dice: 1}
data: {name: folder, image_size: 96, classes: [background, flame], owner: video}
data.ignore: [v03_*, v07_*, v11_*, v15_*, v19_*]
data.test_owners: [1, 5, 9, 13, 17]
partition: {kind: natural, clients: 10}
strategy.fraction: 0.5
model: {name: unet, depth: 1}
train: {lr: 0.1, schedule: cosine, flip: true, batch_size: 2, batches: 1}
server_optimizer: {name: adam, lr: 0.01, tau: 1e-5}
eval.every: 45
variants:
  Batch norm: {server_optimizer.lr: 0.02}
  No batch norm: {model.batch_norm: false}
  Deeper and longer: {model: {batch_norm: false, depth: 2}, rounds: 180}
  Spiking:
    model: {name: spiking-unet, batch_norm: false, steps: 2, alpha: 1.0}
    encoder.name: direct
