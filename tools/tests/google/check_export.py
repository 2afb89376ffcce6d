"""Google's code reads the exports that Kindred writes.

Google's Python package decodes every record, and must find the values that went in. Google's
emulator, where it is installed, imports the export and must then serve the same entities.
"""

import argparse
import base64
import json
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import isolation

# This import says so and skips if Google's package is not installed.
from compare_queries import every_sort_of_value, key_json, make_key, spellings

# isort: split
from google.appengine.api import datastore, datastore_types, users
from google.appengine.datastore import entity_bytes_pb2

PROJECT = "example"
EMULATOR = Path("/usr/lib/google-cloud-sdk/platform/cloud-datastore-emulator/CloudDatastore.jar")
EMULATOR_URL = "http://127.0.0.1:8081"
BLOCK_BYTES = 32768
Json = dict[str, Any]


def unindexed(value: Json) -> Json:
    return value | {"excludeFromIndexes": True}


def cases() -> list[tuple[Json, Any]]:
    """Values in Datastore's JSON, each with what Google's package should make of it."""
    scalars = every_sort_of_value()
    long_text, blob = "é" * 40_000, bytes(range(256))
    user = {"email": "a@example.com", "auth_domain": "example.com", "user_id": "17"}
    user_json = {name: unindexed({"stringValue": text}) for name, text in user.items()}
    return [
        *((spellings(value)[0], value) for value in [*scalars, scalars]),
        ({"arrayValue": {}}, []),
        (unindexed({"stringValue": long_text, "meaning": 15}), datastore_types.Text(long_text)),
        (unindexed({"blobValue": base64.b64encode(blob).decode()}), datastore_types.Blob(blob)),
        ({"integerValue": "50", "meaning": 13}, datastore_types.Rating(50)),
        (
            {"entityValue": {"properties": user_json}, "meaning": 20},
            users.User(user["email"], _auth_domain=user["auth_domain"], _user_id=user["user_id"]),
        ),
        ({"entityValue": {"properties": {"v": {"integerValue": "1"}}}}, {"v": 1}),
    ]


def kindred(binary: str, *arguments: str | Path, text: str = "") -> str:
    done = subprocess.run(
        [binary, *arguments], input=text, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def records(shard: bytes) -> Iterator[bytes]:
    """The emulator checks the checksums, and this does not."""
    record = b""
    for start in range(0, len(shard), BLOCK_BYTES):
        block = shard[start : start + BLOCK_BYTES]
        while len(block) >= 7:
            length, fragment_type = struct.unpack_from("<HB", block, 4)
            record, block = record + block[7 : 7 + length], block[7 + length :]
            if fragment_type in (1, 4):
                yield record
                record = b""


def decode(record: bytes) -> Any:
    message = entity_bytes_pb2.EntityProto.FromString(record)
    assert message.IsInitialized(), message.FindInitializationErrors()
    return message


def typed(value: Any) -> Any:
    """Tells apart what Python finds equal, such as 1, 1.0 and True."""
    match value:
        case list():
            return [typed(element) for element in value]
        case datastore_types.EmbeddedEntity():
            inner = decode(value).property
            return typed({each.name: datastore_types.FromPropertyPb(each) for each in inner})
        case _:
            return type(value), value


def check_with_package(export: Path, expected: dict[Any, Any]) -> None:
    shard = (export / "all_namespaces/all_kinds/output-0").read_bytes()
    entities = [datastore.Entity.FromPb(decode(record)) for record in records(shard)]
    assert len(entities) == len(expected)
    for entity in entities:
        assert typed(entity["v"]) == typed(expected[entity.key()]), entity
    print(f"Google's package decodes all {len(entities)} entities")


def call(method: str, request: Json) -> Any:
    url, headers = (
        f"{EMULATOR_URL}/v1/projects/{PROJECT}:{method}",
        {"Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, json.dumps(request).encode(), headers)) as reply:
        return json.load(reply)


def check_with_emulator(binary: str, folder: Path, exports: list[Path]) -> None:
    """Runs in a network of its own, where the emulator can reach nothing."""
    main_class = "com.google.cloud.datastore.emulator.CloudDatastore"
    start = ["start", "--host=127.0.0.1", "--port=8081", "--testing"]
    with subprocess.Popen(
        ["java", "-cp", EMULATOR, main_class, *start],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as emulator:
        try:
            while emulator.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", 8081)) == 0:
                        break
                time.sleep(0.1)
            for export in exports:
                import_and_compare(binary, folder, export)
            check_marks(binary, folder)
        finally:
            emulator.kill()


def import_and_compare(binary: str, folder: Path, export: Path) -> None:
    expected = kindred(binary, "export", folder / "store")
    keys = [json.loads(line)["key"] for line in expected.splitlines()]
    call("commit", {"mode": "NON_TRANSACTIONAL", "mutations": [{"delete": key} for key in keys]})
    assert "found" not in call("lookup", {"keys": keys})
    call("import", {"input_url": str(export / f"{export.name}.overall_export_metadata")})
    served = [found["entity"] for found in call("lookup", {"keys": keys})["found"]]
    # Passing through a store gives both sides one order and one spelling.
    kindred(binary, "import", folder / f"from-{export.name}", "-", text=json.dumps(served))
    found = kindred(binary, "export", folder / f"from-{export.name}")
    for line, expected_line in zip(found.splitlines(), expected.splitlines(), strict=True):
        # The order of an entity's members tells of its store's collation.
        texts = {json.dumps(json.loads(text), sort_keys=True) for text in (line, expected_line)}
        assert len(texts) == 1, f"{line}\n{expected_line}"
    print(f"Google's emulator imports {export.name}, and serves all {len(served)} entities")


def check_marks(binary: str, folder: Path) -> None:
    """The emulator refuses a meaning that it does not know, and the client restores it."""
    call("import", {"input_url": str(folder / "marked/marked.overall_export_metadata")})
    served = kindred(binary, "get", f"datastore://{PROJECT}", "Price:1")
    assert served == kindred(binary, "get", folder / "prices", "Price:1") and "decimal" in served
    print("Google's emulator imports a decimal, which the client reads as one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the kindred command")
    parser.add_argument("--required", action="store_true", help="fail without Google's package")
    parser.add_argument("--isolated-in", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    binary = arguments.binary
    if folder := arguments.isolated_in:
        return check_with_emulator(
            binary, folder, [folder / "with-project", folder / "without-project"]
        )

    keyed = [(make_key("A", "root", "B", number), case) for number, case in enumerate(cases(), 1)]
    entities = [{"key": key_json(key), "properties": {"v": value}} for key, (value, _) in keyed]
    with tempfile.TemporaryDirectory() as name:
        store, prices = Path(name, "store"), Path(name, "prices")
        kindred(binary, "put", prices, "Price:1", '{"p": "9.50", "__types__": {"p": "decimal"}}')
        kindred(binary, "export", prices, "--format=datastore", f"--output={name}/marked")
        kindred(binary, "import", store, "-", text=json.dumps(entities))
        kindred(binary, "export", store, "--format=datastore", f"--output={name}/without-project")
        kindred(binary, "configure", store, "--project", PROJECT)
        kindred(binary, "export", store, "--format=datastore", f"--output={name}/with-project")
        check_with_package(Path(name, "with-project"), {key: value for key, (_, value) in keyed})

        if not EMULATOR.exists():
            print("skipped: Google's emulator is not installed")
        elif not isolation.can_isolate():
            print("skipped: the emulator cannot be given a network of its own")
        else:
            sys.exit(isolation.run(sys.executable, __file__, binary, "--isolated-in", name))


if __name__ == "__main__":
    main()
