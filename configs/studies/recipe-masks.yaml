# fire-masks, and its spiking twin under the same recipe.
extends: fire-masks
seeds: [0, 1, 2]
variants:
  U-Net:
  Spiking U-Net:
    model: {name: spiking-unet, steps: 2, alpha: 1.0}
    encoder.name: direct
