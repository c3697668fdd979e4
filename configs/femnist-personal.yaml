# femnist at half its width, with a model for each writer: the last global one, fine-tuned.
extends: femnist
model:
  width: 0.5
personal:
  finetune: 5
  lr: 0.01
