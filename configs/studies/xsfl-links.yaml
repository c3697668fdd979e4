# fire-resnet's semantic link, beside sending the camera's own answer, and sending a WebP picture.
extends: fire-resnet
seeds: [0, 1, 2]
variants:
  fire-resnet: {eval.links: [semantic, answer, webp]}
  # The same network at the server, with no channel within it, trained on pictures as they arrive.
  retrained: {model: {snr_db: 300, train_snr_db: null}, train.webp: true, eval.links: [webp]}
