"""A small blog host: `python blog_service.py [PORT]`.

Like many real services it stores a post twice if it is sent twice. It does keep the sender's
reference, which is what lets the pipeline ask later whether a post arrived.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        post["id"] = len(self.server.posts) + 1
        self.server.posts.append(post)
        self.reply(201, post)

    def do_GET(self):
        wanted = parse_qs(urlsplit(self.path).query).get("reference")
        self.reply(200, [post for post in self.server.posts if not wanted or post["reference"] in wanted])

    def reply(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def make_server(port, handler=Handler):
    server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    server.posts = []
    return server


if __name__ == "__main__":
    make_server(int(sys.argv[1]) if len(sys.argv) > 1 else 8765).serve_forever()
