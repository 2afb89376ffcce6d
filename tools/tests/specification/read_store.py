#!/usr/bin/env python3
"""Prints every entity of a Kindred store as a line of Datastore JSON, in key order.

This reader follows SPEC.md and shares no code with the engine. It never writes to the store.
Entities are printed as they are read, so the output is complete only if the exit status is 0.
"""

import argparse
import json
import signal
import sys
from pathlib import Path

from conventions import DamagedError, StoreError
from store import Store, shared_lock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="the store's folder")
    folder = parser.parse_args().store
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends quietly in a pipe to `head`.
    try:
        with shared_lock(folder):
            for entity in Store(folder).entities():
                print(json.dumps(entity, separators=(",", ":")))
    except DamagedError as error:
        sys.exit(f"{folder}: damaged: {error}")
    except (StoreError, OSError) as error:
        sys.exit(f"{folder}: {error}")


if __name__ == "__main__":
    main()
