"""How TensorBoard's Custom Scalars tab groups a run's curves. Their tags are the metrics' names."""

from collections.abc import Collection
from re import fullmatch

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.util.tensor_util import make_tensor_proto

TOPICS = {
    "Learning": {
        "Accuracy": "(validation_)?accuracy",
        "Loss": "(validation_|train_)?loss",
        "Precision, recall, specificity and F1": "precision|recall|specificity|f1",
        "Clients' own accuracy": r"worst_client_accuracy|client_accuracy/\d+",
    },
    "Alarms": {
        "Ranking": "roc_auc|recall_at_1pct_false_alarms",
        "At the threshold": "alarm_recall|alarm_precision|false_alarms",
    },
    "Attacks": {
        "Attackers": "(selected_)?attackers",
        "Backdoor success": "attack_success",
    },
    "Traffic": {
        "Bytes": "bytes_(up|down)",
        "Replies not used": "rejected|missing|late",
        "Share kept by Top-κ": "kept/.*",
    },
    "Time": {
        "A round, in seconds": "modelled_delay|measured_seconds|round_seconds",
        "Devices, modelled": "modelled_device_delay/.*",
        "Devices, measured": "device/.*/measured_seconds",
    },
    "Energy": {
        "µJ per image": "(full_)?energy_uj/.*",
        "Operations": "operations/(.*accumulates|neuron_updates)",
        "Spike rates": "spike_rate/.*",
    },
}
"""Each topic's charts, with a pattern for the metrics in each."""


def layout(metrics: Collection[str]) -> Summary:
    """The topics and charts in which some of these metrics appear."""
    categories = []
    for topic, patterns in TOPICS.items():
        charts = [
            layout_pb2.Chart(title=title, multiline={"tag": [f"({pattern})$"]})
            for title, pattern in patterns.items()
            if any(fullmatch(pattern, name) for name in metrics)
        ]
        categories += [layout_pb2.Category(title=topic, chart=charts)] if charts else []
    text = layout_pb2.Layout(category=categories).SerializeToString()
    value = Summary.Value(
        tag=metadata.CONFIG_SUMMARY_TAG,
        metadata=metadata.create_summary_metadata(),
        tensor=make_tensor_proto(text),
    )
    return Summary(value=[value])
