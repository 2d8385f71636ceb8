"""A slow link to the API server: a loopback proxy with a fixed delay, and one bandwidth for all its connections."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import yaml

MEGABITS = 50
ROUND_TRIP = 0.04


class _Line:
    """One direction."""

    def __init__(self):
        self.bytes = 0
        self._free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, source, sink):
        on_the_way = queue.Queue(64)  # about one round trip of a full line, as TCP's window would allow
        threading.Thread(target=_deliver, args=(on_the_way, sink), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(2**14):
                with self._lock:
                    self.bytes += len(data)
                    self._free_at = max(self._free_at, time.monotonic()) + len(data) * 8 / (MEGABITS * 1e6)
                    arrives = self._free_at + ROUND_TRIP / 2
                on_the_way.put((arrives, data))
        on_the_way.put((0, b""))


def _deliver(on_the_way, sink):
    while (packet := on_the_way.get())[1]:
        time.sleep(max(0, packet[0] - time.monotonic()))
        with suppress(OSError):
            sink.sendall(packet[1])
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def slow_link(kubeconfig, folder):
    """Yields a kubeconfig that goes through it, and the line from the server."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    server, up, down = urlsplit(cluster["server"]), _Line(), _Line()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(ROUND_TRIP)  # TCP's handshake
            with socket.create_connection((server.hostname, server.port)) as upstream:
                for end in (upstream, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=down.carry, args=(upstream, self.request), daemon=True).start()
                up.carry(self.request, upstream)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        cluster["server"] = f"https://127.0.0.1:{proxy.server_address[1]}"
        path = folder / "slow-kubeconfig"
        path.write_text(yaml.safe_dump(config))
        try:
            yield path, down
        finally:
            proxy.shutdown()
