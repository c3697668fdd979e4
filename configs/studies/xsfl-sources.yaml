# fire-resnet on a source of photos that it has never seen, and with a client for each source.
extends: fire-resnet
seeds: [0, 1, 2]
data.owner: source
variants:
  Unseen source: {data.test_owners: [cair]}
  A client for each source: {partition: {kind: natural, clients: 4}}
