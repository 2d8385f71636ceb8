"""Answers the API server's dials to nodes and pods: container logs, and exporters' metrics."""

import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from gputui.sandbox.kubelet import Kubelets
from gputui.sandbox.runs import Run

_KUBELET_PORT = "10250"
_MIB = 2**20


class Egress(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path: Path, tls: ssl.SSLContext, kubelets: Kubelets) -> None:
        super().__init__(str(path), _Handler)
        self.tls = tls
        self.kubelets = kubelets
        threading.Thread(target=self.serve_forever, args=(0.1,), name="egress", daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        connect = b""
        while not connect.endswith(b"\r\n\r\n") and (byte := request.recv(1)):
            connect += byte
        host, _, port = connect.split()[1].decode().rpartition(":")
        request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.tls.wrap_socket(request, server_side=True) if port == _KUBELET_PORT else request as tunnel:
            _Handler(tunnel, (host, port), self)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A reader that hangs up is normal, and a traceback would land on the demo's screen."""


class _Handler(BaseHTTPRequestHandler):
    server: Egress
    connection: socket.socket

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        runs = dict(self.server.kubelets.runs)
        match url.path.split("/")[1:]:
            case ["containerLogs", namespace, pod, container] if f"{namespace}/{pod}" in runs:
                self._send_log(runs[f"{namespace}/{pod}"], container, dict(parse_qsl(url.query)))
            case ["metrics"] if run := next((r for r in runs.values() if r.address == self.client_address[0]), None):
                self._begin(200)
                self.wfile.write("".join(f"{line}\n" for line in _metrics(run, list(runs.values()))).encode())
            case _:
                self._begin(404)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _begin(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()

    def _send_log(self, run: Run, container: str, query: dict[str, str]) -> None:
        previous = query.get("previous") == "true"
        if previous and not run.previous_logs:
            self._begin(400)
            return
        self._begin(200)
        logs = run.previous_logs if previous else run.logs
        sent = max(0, len(logs.get(container, ())) - int(query.get("tailLines", 10**9)))
        while True:
            fresh = logs.get(container, [])[sent:]
            self.wfile.write("".join(f"{line}\n" for line in fresh).encode())
            sent += len(fresh)
            if query.get("follow") != "true" or run.stopped or select.select([self.connection], [], [], 0.1)[0]:
                return


def _metrics(exporter: Run, runs: list[Run]) -> Iterator[str]:
    """Cards go to the machine's GPU pods in order. A pod named like a notebook holds its card idle."""
    holders = [
        run.pod.metadata
        for run in runs
        if run.machine is exporter.machine
        for container in run.pod.spec["containers"]
        for name, count in container.get("resources", {}).get("limits", {}).items()
        if "/" in name
        for _ in range(int(count))
    ]
    for index, card in enumerate(exporter.machine.cards):
        holder = holders[index] if index < len(holders) else None
        load = 70 + 7 * index % 30 if holder and "notebook" not in holder.name else 0
        memory, heat, power = 500 + load * 300, 32 + load // 2, 45 + load * 3
        held = f',namespace="{holder.namespace}",pod="{holder.name}"' if holder else ""
        if card.vendor == "nvidia":
            labels = f'gpu="{index}",modelName="{card.model}"{held}'
            names = ("GPU_UTIL", "FB_USED", "FB_FREE", "GPU_TEMP", "POWER_USAGE")
            values = dict(
                zip((f"DCGM_FI_DEV_{name}" for name in names), (load, memory, 81920 - memory, heat, power), strict=True)
            )
        elif card.vendor == "amd":
            labels = f'gpu_id="{index}"{held}'
            names = ("gfx_activity", "used_vram", "total_vram", "junction_temperature", "power_usage")
            values = dict(zip((f"amd_gpu_{name}" for name in names), (load, memory, 196608, heat, power), strict=True))
        else:
            labels = f'pci_bdf="0000:{index + 3:02x}:00.0"'
            yield f"xpum_engine_ratio{{{labels}}} {load / 100}"
            values = {
                "xpum_memory_used_bytes": memory * _MIB,
                "xpum_temperature_celsius": heat,
                "xpum_power_watts": power,
            }
        yield from (f"{name}{{{labels}}} {value}" for name, value in values.items())
