"""Top-κ in a Flower app that has its own model, data and training."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from clients import compression_mod
from strategies import TopK

client_app = ClientApp(mods=[compression_mod])
server_app = ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    model = torch.nn.Linear(40, 1)
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    x = torch.randn(256, 40)
    torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
    optimiser.step()
    arrays, metrics = ArrayRecord(model.state_dict()), MetricRecord({"num-examples": len(x)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = TopK(kappa=0.2, error_feedback=True, fraction_evaluate=0.0)
    start = ArrayRecord(torch.nn.Linear(40, 1).state_dict())
    result = strategy.start(grid, start, num_rounds=60)
    torch.save(result.arrays.to_torch_state_dict(), "linear.pt")
