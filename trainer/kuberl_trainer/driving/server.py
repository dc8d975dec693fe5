"""The HTTP endpoints of a trainer process. They only ever read."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Thread
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from kuberl_trainer.driving.bulletin import Bulletin
from kuberl_trainer.driving.prometheus import JobCollector

Pages = dict[str, Callable[[], tuple[str, bytes]]]
READY: Pages = {"/readyz": lambda: ("text/plain", b"ready\n")}


def driver_pages(latest: Callable[[], Bulletin]) -> Pages:
    registry = CollectorRegistry()
    registry.register(JobCollector(latest))
    return READY | {
        "/status": lambda: ("application/json", latest().report.model_dump_json(exclude_none=True).encode()),
        "/metrics": lambda: (CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)),
    }


@contextmanager
def serving(address: str, port: int, pages: Pages) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            kind, body = page() if page else ("text/plain", f"There is only {', '.join(pages)}.\n".encode())
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args: Any) -> None:
            """Probes and scrapes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        server_bind = TCPServer.server_bind  # HTTPServer's own looks the address up in DNS

        def handle_error(self, *args: Any) -> None:
            """A client that hangs up is no fault of the job's."""

    with Server((address, port), Handler) as server:
        Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
