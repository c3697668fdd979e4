# Trials for fire-best. Each source is left out in turn, and cair is not read.
rounds: 20
data: {name: fire, image_size: 96, validation: 0.15, owner: source, ignore: [cair_*]}
partition: {kind: unequal, clients: 10, ratio: 4}
model:
  name: semantic-pretrained
  backbone: facebook/dinov2-small
  image_size: 98
  features: 16
  symbols: 64
  train_snr_db: [-5, 15]
train: {schedule: cosine, batch_size: 16, weight_decay: 0.05}
eval.every: 20
variants:
  Without deepfire: {data.test_owners: [deepfire]}
  Without kaggle: {data.test_owners: [kaggle]}
  Without bowfire: {data.test_owners: [bowfire]}
grid:
  train.lr: [0.01, 0.03, 0.1]
