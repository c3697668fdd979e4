# fire-best on the sources of photos that it trains on, and on one that it has never seen.
extends: fire-best
seeds: [0, 1, 2]
variants:
  Known sources: {eval.links: [semantic]}
  Unseen source: {data: {owner: source, test_owners: [cair]}}
  A client for each source: {data.owner: source, partition: {kind: natural, clients: 4}}
