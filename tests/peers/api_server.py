"""Stands in for a Kubernetes API server that is having a bad moment. Argument: its port.

It refuses each request a few times before it accepts it, and refuses the last `exec` for good. It
appends each request to the file `requests`, with the client's token or certificate.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIDECAR = {"name": "injected", "state": {"terminated": {"exitCode": 1}}}
SANDBOX = {"name": "sandbox", "state": {"running": {}}}
# The answers to each request in turn, of which the last is repeated.
ANSWERS = {
    "create": [(409, "Conflict"), (429, "TooManyRequests"), (504, ""), (409, "AlreadyExists")],
    "get": [(401, "Unauthorized"), (200, {"status": {"containerStatuses": [SIDECAR, SANDBOX]}})],
    "exec": [(500, "InternalError"), (403, "the end of the script")],
    "list": [(200, {"items": []})],
    "delete": [(200, {})],
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        last = self.path.split("?")[0].rsplit("/")[-1]
        reading = {"pods": "list", "exec": "exec"}.get(last, "get")
        verb = {"POST": "create", "DELETE": "delete"}.get(self.command, reading)
        certificate = self.connection.getpeercert()
        who = certificate["subject"][0][0][1] if certificate else self.headers["Authorization"]
        with open("requests", "a") as file:
            file.write(json.dumps([verb, who]) + "\n")
        answers = ANSWERS[verb]
        code, body = answers.pop(0) if answers[1:] else answers[0]
        if code != 200:
            body = {"status": "Failure", "code": code, "reason": body, "message": body}
        content = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer


context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="authority.pem")
context.verify_mode = ssl.CERT_OPTIONAL
context.load_cert_chain("server.pem", "server.key")
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
