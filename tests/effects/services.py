"""Loopback services that count what reaches them."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Counting(BaseHTTPRequestHandler):
    """POST records its path, however often it comes. GET answers as a `reconcile` does."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.down:
            return self._reply(503, {})
        time.sleep(self.server.landing_seconds)
        self.server.posts.append((self.path, body))
        self._reply(200, {"posted": self.path})

    def do_GET(self):
        happened = any(path == self.path for path, _ in self.server.posts)
        self._reply(
            200, {"happened": True, "output": {"posted": self.path}} if happened else {"happened": False}
        )

    def _reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def counting_server(landing_seconds=0.0):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Counting)
    server.posts, server.down, server.landing_seconds = [], False, landing_seconds
    server.handle_error = lambda *_: None  # Senders are killed on purpose.
    return server


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
