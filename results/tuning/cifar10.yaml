# Short trials for cifar10-best, on all 50,000 images, of which 2,500 are held out and scored.
# Most use a narrow VGG9, which is quick. They train on 76,800 images, but for one.
rounds: 120
data: {name: cifar10, image_size: 32, validation: 0.05}
partition: {kind: iid, clients: 20}
model: {name: spiking-vgg9, width: 0.25, norm: tdbn, pool: avg, steps: 2, leak: 0.9, alpha: 1.0}
model.shift: true
encoder.name: direct
train: {lr: 0.4, schedule: cosine, weight_decay: 5e-4, label_smoothing: 0.1, flip: true}
train.batch_size: 32
train.batches: 1
aggregator.weights: equal
server_optimizer: {name: muon, lr: 0.15}
eval: {split: validation, every: 40}
checkpoint.every: 1000
variants:
  Server momentum:
    rounds: 60
    train: {batch_size: 16, batches: 4}
    aggregator.momentum: 0.85
    server_optimizer: {name: sgd, lr: 1.0}
  Server momentum, max pooling:
    rounds: 60
    model: {pool: max, leak: 0.5}
    train: {batch_size: 16, batches: 4}
    aggregator.momentum: 0.85
    server_optimizer: {name: sgd, lr: 1.0}
  FedAdam:
    train: {lr: 0.1, batch_size: 16, batches: 2}
    server_optimizer: {name: adam, lr: 0.01, beta1: 0.8, tau: 1e-4}
  Muon:
  Muon, lower rate: {server_optimizer.lr: 0.08}
  Muon, lower rate, gentler surrogate: {server_optimizer.lr: 0.08, model.alpha: 0.6}
  Muon, ResNet: {model: {name: spiking-resnet, width: 1.0}}
  Muon, three times as long: {rounds: 360, server_optimizer.lr: 0.06, eval.every: 120}
  Muon, CNN: {model.name: vgg9}
  Muon, CNN, lower rate: {model.name: vgg9, server_optimizer.lr: 0.08}
  Muon, CNN, lower rate, max pooling: {model: {name: vgg9, pool: max}, server_optimizer.lr: 0.08}
