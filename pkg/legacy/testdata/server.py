"""An HTTP/1.0 server for tests. It prints its port, then serves until it is killed.

The query sets the response: status, body, encoding (applied to the body, if
known), type, and length=no to omit Content-Length. /headers returns the
request's header lines. With the arguments CERT KEY CIPHERS it serves TLS 1.2.
"""

import gzip
import http.server
import ssl
import sys
import urllib.parse
import zlib


class Handler(http.server.BaseHTTPRequestHandler):
    def send_reply(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urllib.parse.urlsplit(self.path)
        query = dict(urllib.parse.parse_qsl(url.query))
        body = query.get("body", "").encode() * int(query.get("repeat", 1))
        if url.path == "/headers":
            body = "".join(f"{name}: {value}\n" for name, value in self.headers.items()).encode()
        self.send_response(int(query.get("status", 200)))
        if "encoding" in query:
            body = {"gzip": gzip.compress, "deflate": zlib.compress}.get(query["encoding"], bytes)(
                body
            )
            self.send_header("Content-Encoding", query["encoding"])
        if "type" in query:
            self.send_header("Content-Type", query["type"])
        if query.get("length") != "no":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

    do_POST = do_DELETE = send_reply


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if len(sys.argv) > 1:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1], sys.argv[2])
    context.set_ciphers(sys.argv[3])
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"ACCEPT 127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
