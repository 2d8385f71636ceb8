"""A device plugin with two pretend cards. It runs in the node's container, in place of NVIDIA's program.

It has that program's device IDs (`GPU-0` whole, `GPU-0::3` shared) and reads the same config file, at start and again
when the kubelet restarts. It has no MIG, MPS or health checks. The few protobuf messages are written by hand.
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import yaml

CARDS = ("GPU-0", "GPU-1")
SOCKETS = Path("/var/lib/kubelet/device-plugins")
OWN_SOCKET = SOCKETS / "pretend-gpu.sock"
# The pod sees no other part of the node. It is a folder, because a starting kubelet deletes the files here.
BROKEN_DRIVER = SOCKETS / "broken-driver"


def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def message(*fields: str | bytes) -> bytes:
    """Strings and nested messages as the protobuf fields 1, 2, 3 and so on. Two joined messages repeat a field."""
    encoded = b""
    for number, value in enumerate(fields, start=1):
        content = value.encode() if isinstance(value, str) else value
        encoded += varint(number << 3 | 2) + varint(len(content)) + content
    return encoded


class Plugin:
    def __init__(self, config: dict) -> None:
        self.resource = "nvidia.com/gpu"
        self.devices = list(CARDS)
        slicing = config.get("sharing", {}).get("timeSlicing", {})
        if slicing:
            replicas = slicing["resources"][0]["replicas"]
            self.devices = [f"{card}::{replica}" for card in CARDS for replica in range(replicas)]
        if slicing.get("renameByDefault"):
            self.resource += ".shared"

    def options(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        return message()

    def list_and_watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        yield b"".join(message(message(device, "Healthy")) for device in self.devices)
        # The kubelet takes the end of this stream for the end of the plugin.
        hung_up = threading.Event()
        if context.add_callback(hung_up.set):
            hung_up.wait()

    def allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """Tells the one container in the request which cards it got."""
        cards = sorted(set(re.findall(rb"GPU-\d", request)))
        variable = message("NVIDIA_VISIBLE_DEVICES", b",".join(cards))
        return message(message(variable))

    def serve_until_the_kubelet_restarts(self) -> None:
        methods = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(self.options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self.list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self.allocate),
        }
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        server = grpc.server(ThreadPoolExecutor(4), [service])
        server.add_insecure_port(f"unix://{OWN_SOCKET}")
        server.start()
        self.register()
        while OWN_SOCKET.exists():
            time.sleep(0.25)
        server.stop(grace=None).wait()

    def register(self) -> None:
        # By default the socket's path is sent as the authority, which Go's gRPC refuses.
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(f"unix://{SOCKETS}/kubelet.sock", options) as kubelet:
            request = message("v1beta1", OWN_SOCKET.name, self.resource)
            kubelet.unary_unary("/v1beta1.Registration/Register")(request, wait_for_ready=True)
        print(f"Registered device plugin for '{self.resource}' with Kubelet", flush=True)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # a container's first process has no default handlers
    while True:
        if BROKEN_DRIVER.exists():
            sys.exit("Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND")
        config = yaml.safe_load(Path(os.environ["CONFIG_FILE"]).read_text())
        Plugin(config).serve_until_the_kubelet_restarts()


if __name__ == "__main__":
    main()
