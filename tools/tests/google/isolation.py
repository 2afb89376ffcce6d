"""Runs a command in a network that has only loopback.

Google's clients and emulators look for credentials on the network unless they are kept from it.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

UNSHARE = ["unshare", "--net", "--map-root-user"]
PROJECT = "example"
ENVIRONMENT = {
    "DATASTORE_EMULATOR_HOST": "127.0.0.1:8081",
    "DATASTORE_DATASET": PROJECT,
    "DATASTORE_PROJECT_ID": PROJECT,
    "GOOGLE_CLOUD_PROJECT": PROJECT,
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
}


def is_isolated() -> bool:
    return "KINDRED_ISOLATED" in os.environ


def can_isolate() -> bool:
    try:
        return subprocess.run([*UNSHARE, "true"], check=False).returncode == 0
    except FileNotFoundError:
        return False


def run(*command: str | os.PathLike[str]) -> int:
    """Gives the command's exit status."""
    entering = [*UNSHARE, sys.executable, __file__, "--entered"]
    return subprocess.run([*entering, *command], check=False).returncode


def enter(command: list[str]) -> None:
    """Becomes the command, in a network that has just been made."""
    set_interface_flags, is_up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_interface_flags, struct.pack("16sH22x", b"lo", is_up))
    kept = {name: text for name, text in os.environ.items() if "proxy" not in name.lower()}
    os.execvpe(command[0], command, kept | ENVIRONMENT | {"KINDRED_ISOLATED": "1"})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--entered"]:
        enter(sys.argv[2:])
    sys.exit(run(*sys.argv[1:]) if sys.argv[1:] else __doc__)
