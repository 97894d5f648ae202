"""The HTTP port, as probes, scrapers and careless clients use it."""

import http.client
import socket

import pytest


@pytest.fixture
def sidecar(services):
    started = services.sidecar([]).ready()
    yield started
    assert started.is_ready()
    assert "Traceback" not in started.log()


def test_one_connection_serves_many_requests(sidecar):
    connection, ports = http.client.HTTPConnection("127.0.0.1", sidecar.metrics_port), set()

    def answer(method, path, body=None):
        connection.request(method, path, body)
        ports.add(connection.sock.getsockname())
        response = connection.getresponse()
        return response.status, response.read()

    assert answer("GET", "/readyz?verbose") == (200, b"ok\n")
    assert answer("HEAD", "/healthz") == (200, b"")
    assert answer("POST", "/metrics", b"x" * 100_000)[0] == 405
    assert answer("GET", "/absent")[0] == 404
    assert b"process_cpu_seconds_total" in answer("GET", "/metrics")[1]
    assert len(ports) == 1
    connection.close()


def test_bad_requests_are_refused_and_harm_nothing(sidecar):
    requests = {
        b"GET /healthz HTTP/1.0\r\n\r\n": b"200",
        b"\x16\x03\x01 a TLS greeting": b"400",
        b"GET /\xff HTTP/1.1\r\nHost: x\r\n\r\n": b"400",
        b"GET / HTTP/1.1\r\nHost: " + b"x" * 17_000: b"431",
        b"HEAD / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nno size\r\n": b"400",
    }
    for request, status in requests.items():
        with socket.create_connection(("127.0.0.1", sidecar.metrics_port)) as client:
            client.sendall(request)
            assert client.makefile("rb").read().split()[1] == status
    with socket.create_connection(("127.0.0.1", sidecar.metrics_port)) as client:
        client.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 50 + b"GET /hal")
