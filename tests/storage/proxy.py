"""An HTTP proxy that can answer in the store's place."""

import http.client
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    peer: str

    @property
    def is_listing(self) -> bool:
        return "list-type=2" in self.path or "comp=list" in self.path


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


# Answers a request, or returns None to let it through, perhaps changed.
Rule = Callable[[Request], Reply | None]


class Proxy:
    """Forwards to `upstream` with the Host header intact, so that signatures stay valid."""

    def __init__(
        self, upstream: str, tls: ssl.SSLContext | None = None, host: str = "127.0.0.1"
    ) -> None:
        self.rule: Rule = lambda _: None
        self.requests: list[Request] = []
        self._upstream = upstream
        self._closing = threading.Event()
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = proxy._reply(
                    Request(self.command, self.path, self.headers, body, self.client_address[0])
                )
                self.send_response_only(reply.status)
                headers = {"content-length": str(len(reply.body))} | reply.headers
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

            do_GET = do_PUT = do_POST = do_DELETE = answer

            def handle(self) -> None:
                # The server under test hangs up when it times out or is stopped.
                with suppress(OSError):
                    super().handle()

        self._server = ThreadingHTTPServer((host, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def stay_silent(self, _: Request) -> Reply:
        """A rule that never answers."""
        self._closing.wait()
        return Reply(503)

    def reads(self, name: str) -> list[Request]:
        """The downloads so far of files whose key ends in `name`."""
        return [r for r in self.requests if r.method == "GET" and r.path.endswith(name)]

    def listings(self) -> int:
        return sum(request.is_listing for request in self.requests)

    def forward(self, request: Request) -> Reply:
        with closing(http.client.HTTPConnection(self._upstream, timeout=60)) as upstream:
            upstream.request(request.method, request.path, request.body, dict(request.headers))
            response = upstream.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            for name in ("transfer-encoding", "content-length", "connection"):
                headers.pop(name, None)
            return Reply(response.status, response.read(), headers)

    def _reply(self, request: Request) -> Reply:
        self.requests.append(request)
        return self.rule(request) or self.forward(request)


def error(status: int, code: str) -> Rule:
    body = f"<Error><Code>{code}</Code><Message>Made up by a test.</Message></Error>"
    return lambda _: Reply(status, body.encode())


def empty_listing(request: Request) -> Reply | None:
    return Reply(200, b"<ListBucketResult></ListBucketResult>") if request.is_listing else None
