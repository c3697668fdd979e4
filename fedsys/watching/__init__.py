"""Alarms from a video, a stream or a camera. Nothing here needs torch."""

ONNX = "model.onnx"
"""The exported file, in the folder of a model that a device holds."""
