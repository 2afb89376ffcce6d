"""Google's Python client races on one counter, with three attempts a call, and lists indexes."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from google.api_core.exceptions import Aborted
from google.cloud import datastore, datastore_admin_v1
from google.cloud.datastore_admin_v1.services.datastore_admin import transports

ATTEMPTS, CALLS = 3, 50


def increment(client: datastore.Client, name: str) -> bool:
    """Says whether an attempt has succeeded."""
    for _ in range(ATTEMPTS):
        with suppress(Aborted):
            with client.transaction():
                key = client.key("Counter", name)
                counter = client.get(key) or datastore.Entity(key)
                counter["count"] = counter.get("count", 0) + 1
                client.put(counter)
            return True
    return False


def race(workers: int) -> None:
    name = f"of {workers}"

    def work(client: datastore.Client) -> int:
        return sum(increment(client, name) for _ in range(CALLS))

    clients = [datastore.Client() for _ in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        done = sum(pool.map(work, clients))
    given_up = workers * CALLS - done
    print(f"with {workers} workers, {given_up} of {workers * CALLS} calls give up")
    assert clients[0].get(clients[0].key("Counter", name))["count"] == done
    assert 100 * given_up < workers * CALLS


def list_indexes() -> None:
    host = os.environ["DATASTORE_EMULATOR_HOST"]
    over_grpc = transports.DatastoreAdminGrpcTransport(channel=grpc.insecure_channel(host))
    anonymous = datastore.Client()._credentials
    over_http = transports.DatastoreAdminRestTransport(
        host=host, credentials=anonymous, url_scheme="http"
    )
    for transport in [over_grpc, over_http]:
        admin = datastore_admin_v1.DatastoreAdminClient(transport=transport)
        found = sorted(
            (
                index.kind,
                index.ancestor.name,
                [(it.name, it.direction.name) for it in index.properties],
            )
            for index in admin.list_indexes({"project_id": "example", "page_size": 1})
        )
        assert found == [
            ("A", "ALL_ANCESTORS", [("x", "ASCENDING"), ("z", "DESCENDING")]),
            ("B", "NONE", [("x", "ASCENDING")]),
        ], found


if __name__ == "__main__":
    race(2)
    race(16)
    list_indexes()
