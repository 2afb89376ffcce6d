"""Google's client libraries work against `kindred serve`.

It runs the system tests in the source package of google-cloud-datastore as they are, and then a
small application on google-cloud-ndb and one on Node's @google-cloud/datastore, across a kill.
The Python client also races on one counter, and lists indexes.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import isolation

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[2] / "docs/serve.md"
PACKAGE, VERSION = "google-cloud-datastore", "2.27.2"
SOURCE = f"google_cloud_datastore-{VERSION}"
SYSTEM_TESTS = 157
NODE_PACKAGE = "@google-cloud/datastore@10.1.1"
INDEXES = """indexes:
- {kind: A, ancestor: yes, properties: [{name: x}, {name: z, direction: desc}]}
- {kind: B, properties: [{name: x}]}
"""

# Each runs on two databases. docs/serve.md says why it fails.
EXPECTED_FAILURES = {
    "test_query_explain",
    "test_query_explain_analyze",
    "test_aggregation_query_explain_analyze",
}


def fetch(cache: Path) -> None:
    """The one step that uses the network. It runs no client."""
    cache.mkdir(parents=True, exist_ok=True)
    if not (cache / SOURCE).exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", PACKAGE, f"--dest={cache}"]
        subprocess.run(
            [sys.executable, "-m", "pip", *download, f"{PACKAGE}=={VERSION}"], check=True
        )
        with tarfile.open(cache / f"{SOURCE}.tar.gz") as archive:
            tests = [each for each in archive if each.name.startswith(f"{SOURCE}/tests/")]
            archive.extractall(cache, tests, filter="data")
    if shutil.which("npm") and not (cache / "node_modules").exists():
        install = ["install", "--silent", "--ignore-scripts", "--no-audit", f"--prefix={cache}"]
        subprocess.run(["npm", *install, NODE_PACKAGE], check=True)


@contextmanager
def serving(binary: Path, store: Path, *flags: str) -> Iterator[None]:
    """Kills the server at the end, as a crash would."""
    with subprocess.Popen([binary, "serve", store, *flags], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout and server.stdout.readline(), "the server did not start"
            yield
            assert server.poll() is None, "the server has died"
        finally:
            server.kill()


def run_system_tests(source: Path, report: Path, selection: str) -> str:
    """Gives what pytest says. Only the data that the tests do not load themselves is loaded first."""
    python = [sys.executable, "-m"]
    populate = ["tests.system.utils.populate_datastore", "--uuid", "--timestamps"]
    subprocess.run([*python, *populate], cwd=source, stdout=subprocess.DEVNULL, check=True)
    pytest = ["pytest", "-q", "-p", "no:cacheprovider", "tests/system", "-k", selection]
    command = [*python, *pytest, f"--junitxml={report}"]
    return subprocess.run(command, cwd=source, capture_output=True, text=True, check=False).stdout


def check_system_tests(binary: Path, cache: Path, folder: Path) -> None:
    report, output = folder / "report.xml", ""
    cases: list[ElementTree.Element] = []
    with serving(binary, folder / "system", "--buffered"):
        # Under an emulator, the tests of one database end by deleting the data of the other's.
        for selection in ["not named-db", "named-db"]:
            output += run_system_tests(cache / SOURCE, report, selection)
            cases += ElementTree.parse(report).iter("testcase")
    # A case that passes has no child that says otherwise.
    failed = sorted(case.attrib["name"].split("[")[0] for case in cases if len(case))
    if len(cases) != SYSTEM_TESTS or failed != sorted(2 * list(EXPECTED_FAILURES)):
        sys.exit(f"{output}\nOf {len(cases)} tests these failed: {failed}")
    assert all(f"`{name}`" in DOCS.read_text() for name in failed), "the docs omit a failure"
    print(f"{len(cases) - len(failed)} of Google's {len(cases)} system tests pass")


def check_application(binary: Path, store: Path, *application: str | Path) -> None:
    for stage in ["first", "after-restart"]:
        with serving(binary, store):
            subprocess.run([*application, stage], check=True, timeout=300)
    print(f"the application on {store.name} works")


def check_all(binary: Path, cache: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        check_application(binary, Path(name, "ndb"), sys.executable, HERE / "ndb_application.py")
        if (cache / "node_modules").exists():
            os.environ["NODE_PATH"] = str(cache / "node_modules")
            check_application(binary, Path(name, "Node"), "node", HERE / "node_application.cjs")
        else:
            print("skipped: the application on Node, which needs npm")
        Path(name, "index.yaml").write_text(INDEXES)
        with serving(binary, Path(name, "plain"), f"--indexes={name}/index.yaml"):
            subprocess.run(
                [sys.executable, HERE / "python_application.py"], check=True, timeout=300
            )
        check_system_tests(binary, cache, Path(name))


def obstacle() -> str | None:
    try:
        importlib.metadata.version(PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        return "the packages in requirements.txt are not installed"
    return None if isolation.can_isolate() else "the clients cannot get a network of their own"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the kindred command")
    parser.add_argument("--cache", type=Path, default="target/google", help="where downloads go")
    parser.add_argument("--required", action="store_true", help="fail rather than skip")
    arguments = parser.parse_args()
    binary, cache = arguments.binary.resolve(), arguments.cache.resolve()
    if isolation.is_isolated():
        check_all(binary, cache)
    elif reason := obstacle():
        print(f"skipped: {reason}")
        sys.exit(arguments.required)
    else:
        fetch(cache)
        sys.exit(isolation.run(sys.executable, __file__, binary, "--cache", cache))


if __name__ == "__main__":
    main()
