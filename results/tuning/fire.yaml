# Short trials for fire-resnet, scored on its validation pictures.
rounds: 4
data: {name: fire, image_size: 96, validation: 0.15}
partition: {kind: unequal, clients: 10, ratio: 4}
model: {name: semantic-resnet18, stages: 3, features: 16, symbols: 64, train_snr_db: [-5, 15]}
train: {lr: 0.03, schedule: cosine, momentum: 0.9, weight_decay: 5e-4, label_smoothing: 0.1}
train.flip: true
train.batch_size: 16
eval: {split: validation, every: 1}
variants:
  Maximum:
  Maximum and mean: {model.pooling: max+mean}
  AdamW: {model.pooling: max+mean, train: {optimizer: adamw, lr: 0.003, weight_decay: 0.01}}
