"""`kindred-cloud` gives the same answers on Google's emulator, and reaches the service as it should.

It runs the crate's tests with the Firestore emulator in Datastore mode as one more place, and the
example in all three. Then a mock of the service checks TLS and credentials, which are made up.
"""

import argparse
import base64
import http.client
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

import isolation
from check_clients import serving

EMULATOR = Path(
    "/usr/lib/google-cloud-sdk/platform/cloud-firestore-emulator/cloud-firestore-emulator.jar"
)
EMULATOR_HOST = "127.0.0.1:8082"
SERVICE = "datastore.googleapis.com"
ACCOUNT = "nobody@example.invalid"
URL = f"datastore://{isolation.PROJECT}"


@contextmanager
def emulating() -> Iterator[None]:
    host, port = EMULATOR_HOST.split(":")
    main_class = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"
    flags = [f"--host={host}", f"--port={port}", "--database-mode=datastore-mode"]
    command = ["java", "-cp", str(EMULATOR), main_class, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as java:
        try:
            while not answers(EMULATOR_HOST):
                assert java.poll() is None, "the emulator did not start"
                time.sleep(0.2)
            yield
        finally:
            java.kill()


def answers(host: str) -> bool:
    try:
        http.client.HTTPConnection(host).request("GET", "/")
    except OSError:
        return False
    return True


def check_places(build: Path, tests: Path, folder: Path) -> None:
    def example(place: str | Path, **variables: str) -> str:
        command = [build / "examples/bookings", place]
        return subprocess.check_output(command, env=os.environ | variables, text=True)

    wanted = example(folder / "bookings")
    assert "10 seats are sold" in wanted, wanted
    assert example(URL) == wanted
    with emulating():
        assert example(URL, DATASTORE_EMULATOR_HOST=EMULATOR_HOST) == wanted
        print("the example prints the same in all three places")
        variables = {"KINDRED_TEST_EMULATOR": EMULATOR_HOST}
        subprocess.run([tests, "--quiet"], env=os.environ | variables, check=True)


class MockService(BaseHTTPRequestHandler):
    """A proxy that ends each tunnel itself, as the service, and passes requests to the server."""

    protocol_version = "HTTP/1.1"
    context: ClassVar[ssl.SSLContext]
    tokens: ClassVar[list[str]] = []

    def do_CONNECT(self) -> None:
        assert self.path == f"{SERVICE}:443", self.path
        self.send_response(200)
        self.end_headers()
        try:
            self.request = self.context.wrap_socket(self.request, server_side=True)
        except OSError:
            self.close_connection = True
        else:
            self.setup()
            self.close_connection = False

    def do_POST(self) -> None:
        self.tokens.append(self.headers["Authorization"])
        server = http.client.HTTPConnection(isolation.ENVIRONMENT["DATASTORE_EMULATOR_HOST"])
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.request("POST", self.path, body, {"Content-Type": self.headers["Content-Type"]})
        response = server.getresponse()
        self.send_response(response.status)
        for name in ["Content-Type", "Content-Length"]:
            self.send_header(name, response.headers[name])
        self.end_headers()
        self.wfile.write(response.read())

    def log_message(self, *_: object) -> None:
        pass


def certify(folder: Path, name: str, *flags: str) -> None:
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run(
        ["openssl", *request, *files, *flags], cwd=folder, check=True, capture_output=True
    )


def check_tls_and_credentials(binary: Path, folder: Path) -> None:
    for authority in ["trusted", "other"]:
        certify(folder, authority)
    signed = ["-CA", "trusted.pem", "-CAkey", "trusted.key", "-addext", "basicConstraints=CA:FALSE"]
    certify(folder, "service", *signed, "-addext", f"subjectAltName=DNS:{SERVICE}")
    MockService.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    MockService.context.load_cert_chain(folder / "service.pem", folder / "service.key")
    mock = ThreadingHTTPServer(("127.0.0.1", 0), MockService)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    account = {
        "type": "service_account",
        "project_id": isolation.PROJECT,
        "client_email": ACCOUNT,
        "private_key_id": "made-up",
        "private_key": (folder / "other.key").read_text(),
    }
    (folder / "account.json").write_text(json.dumps(account))

    def get(authority: str, credentials: str) -> subprocess.CompletedProcess[str]:
        variables = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / credentials),
            "HTTPS_PROXY": f"http://127.0.0.1:{mock.server_port}",
            "SSL_CERT_FILE": str(folder / authority),
        }
        command = [str(binary), "get", URL, "Show:tosca"]
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    for authority, credentials, words in [
        ("other.pem", "account.json", "certificate"),
        ("trusted.pem", "absent.json", "GOOGLE_APPLICATION_CREDENTIALS"),
    ]:
        refused = get(authority, credentials)
        assert refused.returncode == 1 and words in refused.stderr, refused
    assert not MockService.tokens
    found = get("trusted.pem", "account.json")
    assert '"free_seats":2' in found.stdout, found
    claims = json.loads(base64.urlsafe_b64decode(MockService.tokens[-1].split(".")[1] + "=="))
    assert (claims["iss"], claims["scope"]) == (
        ACCOUNT,
        "https://www.googleapis.com/auth/datastore",
    )
    print("a request goes over TLS with a signed token, and only to a certified service")


def find_tests() -> str:
    build = ["cargo", "test", "--workspace", "--no-run", "--message-format=json"]
    lines = subprocess.check_output(build, stderr=subprocess.DEVNULL, text=True).splitlines()
    built = (artifact for artifact in map(json.loads, lines) if artifact.get("executable"))
    return str(next(each["executable"] for each in built if each["target"]["name"] == "cloud"))


def obstacle() -> str | None:
    if not (EMULATOR.exists() and shutil.which("java") and shutil.which("openssl")):
        return "it needs java, openssl and the package google-cloud-cli-firestore-emulator"
    return None if isolation.can_isolate() else "the clients cannot get a network of their own"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the kindred command, as `cargo test` builds it")
    parser.add_argument("--tests", type=Path, help="the crate's tests [default: ask cargo]")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    if isolation.is_isolated():
        with tempfile.TemporaryDirectory() as name, serving(binary, Path(name, "served")):
            check_places(binary.parent, arguments.tests, Path(name))
            check_tls_and_credentials(binary, Path(name))
    elif reason := obstacle():
        print(f"skipped: {reason}")
    else:
        tests = arguments.tests or find_tests()
        sys.exit(isolation.run(sys.executable, __file__, binary, "--tests", tests))


if __name__ == "__main__":
    main()
