"""Clips of plain colours, a camera on loopback, and an ONNX model to which red is fire."""

import io
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

import av
import numpy as np
import onnx
from PIL import Image

RED, GREEN, DUSK = (220, 20, 20), (20, 220, 20), (150, 110, 20)
GRAPH = """
<ir_version: 9, opset_import: ["": 18]>
redness (float[batch, 3, 8, 8] images) => (float[batch, 2] logits)
<int64[2] axes = {2, 3}, float[3, 2] weights = {0, GAIN, GAIN, 0, 0, 0}>
{
    colour = ReduceMean <keepdims = 0> (images, axes)
    logits = MatMul(colour, weights)
}
"""


def make_model(gain=5, **about):
    """The lead of its second class is `gain` x (red - green)."""
    model = onnx.parser.parse_model(GRAPH.replace("GAIN", str(gain)))
    about = {"classes": ["no_fire", "fire"]} | about
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return model.SerializeToString()


def write_clip(path, *scenes, rate=8, codec="mpeg4"):
    """Each scene is a colour and its seconds."""
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream(codec, rate, width=16, height=16)
        for colour in chain(*(repeat(colour, round(rate * seconds)) for colour, seconds in scenes)):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), colour, np.uint8))
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode())
    return path


@contextmanager
def serve_camera(*connections):
    """Motion JPEG: for each connection its colours, or an HTTP error. It gives the address."""
    waiting = list(connections)

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            colours = waiting.pop(0) if waiting else 503
            if isinstance(colours, int):
                return self.send_error(colours)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=next")
            self.end_headers()
            with suppress(ConnectionError):
                for colour in colours:
                    picture, file = Image.new("RGB", (16, 16), colour), io.BytesIO()
                    picture.save(file, "JPEG", comment=" " * 2048)  # FFmpeg probes so many bytes
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {file.tell()}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + file.getvalue() + b"\r\n")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
