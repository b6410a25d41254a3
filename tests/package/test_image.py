"""The image of the real Dockerfile, started as the manual starts it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from buildah import Buildah, innermost
from manual import ROOT, shown_commands
from name_server import NameServer
from openai import InternalServerError, OpenAI
from tls_vendor import HOST, TlsVendor
from vendor import CHATBOT, KEY, call

DOCKERFILE, IMAGE = ROOT / "Dockerfile", "localhost/responses-bridge"
ROOTS = "/etc/ssl/certs/ca-certificates.crt"
[DOCKER_RUN] = [command for command in shown_commands("docs/deploy.md") if command.startswith("docker run")]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    buildah = Buildah(tmp_path_factory.mktemp("buildah"))
    buildah.build(DOCKERFILE, IMAGE)
    yield buildah
    shutil.rmtree(buildah.directory)


@pytest.fixture
def vendor(tmp_path):
    with TlsVendor(tmp_path) as vendor:
        yield vendor
        vendor.shutdown()


@pytest.fixture
def names():
    with NameServer(HOST) as names:
        yield names
        names.shutdown()


@pytest.fixture
def variables(vendor):
    """Those of the manual's command, on a free port and with the vendor's URL."""
    exported = {"MAIAGENT_API_KEY": KEY, "MAIAGENT_CHATBOT_ID": CHATBOT}
    variables = {name: value or exported[name] for name, value in re.findall(r"-e (\w+)=?(\S*)", DOCKER_RUN)}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = variables["BRIDGE_LISTEN"].replace(":8080", f":{probe.getsockname()[1]}")
    return variables | {"BRIDGE_LISTEN": listen, "MAIAGENT_BASE_URL": vendor.url}


@pytest.fixture
def start(buildah, variables, names, tmp_path):
    """Starts a command in this test's container."""
    container, resolver = buildah.container(IMAGE), tmp_path / "resolv.conf"
    resolver.write_text(f"nameserver {names.server_address[0]}\n")
    return lambda command, files: buildah.start(container, command, variables, files | {"/etc/resolv.conf": resolver})


@pytest.fixture
def serving(buildah, start, names):
    @contextmanager
    def serving(files):
        settings = buildah.settings(IMAGE)
        with start(settings["Entrypoint"] + settings["Cmd"], files) as process:
            first = process.stdout.readline()
            assert '"listening"' in first, first
            assert inside(process, "/etc/resolv.conf").split() == ["nameserver", names.server_address[0]]
            yield process, f"http://{json.loads(first)['address'].replace('0.0.0.0', '127.0.0.1')}/v1"

    return serving


@pytest.fixture
def is_healthy(buildah, start):
    def is_healthy():
        with start(buildah.settings(IMAGE)["Healthcheck"]["Test"][1:], {}) as process:
            print(process.stdout.read())
            return process.wait() == 0

    return is_healthy


def inside(process, path):
    return Path(f"/proc/{innermost(process.pid)}/root{path}").read_text()


def test_it_is_at_most_30_mb(buildah, capsys):
    size = buildah.size(IMAGE)
    with capsys.disabled():
        print(f"\nThe image has {size / 1e6:.1f} MB.")
    assert size <= 30e6


def test_it_runs_a_tool_loop_without_privileges_against_a_tls_vendor_found_by_name(serving, variables, vendor, names):
    vendor.script += [[call("get_order", order_id="A1024")], ["It arrives on Friday."]] * 2
    with serving({ROOTS: vendor.authority}) as (process, url):
        assert re.search(r"Uid:(\t65532){4}", Path(f"/proc/{innermost(process.pid)}/status").read_text())
        environment = {"BRIDGE_URL": url, "BRIDGE_API_KEY": variables["BRIDGE_API_KEY"]}
        for flags in [[], ["--stream"]]:
            command = [sys.executable, ROOT / "examples/python/tool_loop.py", *flags]
            printed = subprocess.check_output(command, env=environment, text=True, timeout=60)
            assert printed == '[get_order {"order_id":"A1024"}]\nIt arrives on Friday.\n'
    assert names.answers > 0


@pytest.mark.parametrize(
    ("in_file", "in_variable", "used"),
    [(None, None, "bridge.db"), ("file.db", None, "file.db"), ("file.db", "variable.db", "variable.db")],
)
def test_a_file_wins_over_its_default_store_and_a_variable_over_the_file(
    serving, variables, vendor, tmp_path, in_file, in_variable, used
):
    config = tmp_path / "bridge.toml"
    config.write_text(
        (f'store.url = "sqlite:/data/{in_file}"\n' if in_file else "")
        + f'backends.mai = {{ kind = "maiagent", base_url = "{vendor.url}", api_key_env = "MAIAGENT_API_KEY" }}\n'
        + f'models.support = {{ backend = "mai", target = "{CHATBOT}" }}\n'
    )
    variables["BRIDGE_CONFIG"] = "/etc/bridge.toml"
    if in_variable:
        variables["BRIDGE_STORE"] = f"sqlite:/data/{in_variable}"
    with serving({"/etc/bridge.toml": config}) as (process, _):
        assert [path.name for path in Path(f"/proc/{innermost(process.pid)}/root/data").glob("*.db")] == [used]


def test_its_own_roots_do_not_trust_that_vendor(serving, variables, vendor):
    with serving({}) as (process, url), OpenAI(base_url=url, api_key=variables["BRIDGE_API_KEY"]) as client:
        assert inside(process, ROOTS).count("BEGIN CERTIFICATE") > 50
        with pytest.raises(InternalServerError, match="certificate"):
            client.with_options(max_retries=0).responses.create(model="maiagent", input="Hello")
    assert vendor.conversations == {}


def test_its_health_check_passes_until_sigterm_ends_it_cleanly(serving, is_healthy):
    with serving({}) as (process, _):
        assert is_healthy()
        os.kill(innermost(process.pid), signal.SIGTERM)
        assert process.wait(30) == 0
    assert not is_healthy()
