"""A link to PostgreSQL, on loopback, that can be cut at any packet or go silent."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Link:
    def __init__(self, url):
        self.direct_url = url
        server = urlsplit(url)
        self._server = (server.hostname, server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.packets_left = None
        """The connection that carries the packet after these is cut, and that packet is lost."""
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def each_cut(self):
        """Yields until a whole round passes before its cut is due."""
        for packets in range(1000):
            self.packets_left = packets
            yield packets
            if self.packets_left is not None:
                self.packets_left = None
                assert packets > 3
                return

    def close(self):
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._server)
                for source, sink in (ends, ends[::-1]):
                    threading.Thread(target=self._pour, args=(source, sink), daemon=True).start()

    def _pour(self, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(2**16)) and self.flowing.wait() and not self._is_cut():
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _is_cut(self):
        left = self.packets_left
        self.packets_left = left - 1 if left else None
        return left == 0
