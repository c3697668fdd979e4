data: {name: "text_adapters:Text", axes: NL}
model.name: text_adapters:Adapted
task.name: text_adapters:NextToken
partition: {kind: iid, clients: 3}
train: {optimizer: adamw, lr: 0.005, batches: 3}
eval.max_samples: 64
rounds: 4
