# cifar10-private, and the same among 5,000 clients that are each protected, beside both with no privacy.
extends: cifar10-private
seeds: [0, 1, 2]
checkpoint.every: 60
variants:
  For a sample:
  Not for a sample: {privacy.level: none}
  For a client:
    privacy: {level: client, clip: 0.1}
    <<: &many
      rounds: 60
      partition.clients: 5000
      strategy.fraction: 0.1
      train: {lr: 0.3, batch_size: 10}
      aggregator.momentum: 0.8
      eval.every: 20
  Not for a client:
    privacy.level: none
    <<: *many
