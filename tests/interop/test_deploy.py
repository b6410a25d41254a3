"""The files in deploy/, against their schemas and the real binary. No cluster or container engine runs."""

import os
import re
import subprocess
import sys
import tomllib
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml
from manual import ROOT
from openai import OpenAI
from order_server import PYTHON_SERVER, OrderServer
from program import BINARY, free_port, serving
from vendor import CHATBOT, KEY

COMPOSE = ROOT / "deploy/compose.yaml"
MANIFESTS = pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/kubernetes/*")), ids=lambda path: path.name)
# The first with native sidecars, and the newest that the validator bundles.
VERSIONS = ["1.29", kubernetes_validate.utils.latest_version()]
DEFAULTS = tomllib.loads((ROOT / "config/full.toml").read_text())


class Manifest:
    def __init__(self, path):
        self.resources = list(yaml.safe_load_all(path.read_text()))
        self.pod = self.only("Deployment")["spec"]["template"]["spec"]
        containers = self.pod.get("initContainers", []) + self.pod["containers"]
        self.bridge = next(container for container in containers if container["name"] == "bridge")
        self.toml = self.only("ConfigMap")["data"]["bridge.toml"]
        self.settings = tomllib.loads(self.toml)
        # The Secret is made by the command in the opening comment.
        names = re.findall(r"--from-literal=(\w+)=", path.read_text())
        self.secrets = {name: KEY if name == "maiagent" else f"secret-of-{name}" for name in names}

    def only(self, kind):
        [resource] = [resource for resource in self.resources if resource["kind"] == kind]
        return resource

    def mount(self, root, toml):
        """Lays out the container's volumes under `root`, and returns its environment."""
        volumes = {volume["name"]: volume for volume in self.pod["volumes"]}
        for mount in self.bridge["volumeMounts"]:
            directory, volume = root / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
            directory.mkdir(parents=True)
            if "configMap" in volume:
                assert volume["configMap"]["name"] == self.only("ConfigMap")["metadata"]["name"]
                (directory / "bridge.toml").write_text(toml.replace('_file = "/', f'_file = "{root}/'))
            for name, secret in self.secrets.items() if "secret" in volume else []:
                (directory / name).write_text(secret)
        variables = {"BRIDGE_STATE_DIR": f"{root}/data"}
        for variable in self.bridge["env"]:
            value = variable.get("value") or self.secrets[variable["valueFrom"]["secretKeyRef"]["key"]]
            variables[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], value)
        return variables | {"BRIDGE_CONFIG": f"{root}{variables['BRIDGE_CONFIG']}"}


def seconds_to_stop(settings):
    """The delay, the drain, and four seconds for ending what is left."""
    shutdown = DEFAULTS["shutdown"] | settings.get("shutdown", {})
    return sum(int(shutdown[wait].removesuffix("s")) for wait in ["delay", "drain"]) + 4


def check(variables, *flags):
    done = subprocess.run([BINARY, "check", *flags], env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@MANIFESTS
@pytest.mark.parametrize("version", VERSIONS)
def test_a_manifest_fits_the_kubernetes_schema(path, version):
    for resource in Manifest(path).resources:
        kubernetes_validate.validate(resource, version, strict=True)


@MANIFESTS
def test_a_manifest_agrees_with_its_configuration(path):
    manifest = Manifest(path)
    ports = {port["name"]: port["containerPort"] for port in manifest.bridge["ports"]}
    assert manifest.settings["admin_listen"] == f"0.0.0.0:{ports['admin']}"
    assert manifest.settings["listen"] == (f"0.0.0.0:{ports['api']}" if "api" in ports else "127.0.0.1:8080")
    assert manifest.pod["terminationGracePeriodSeconds"] > seconds_to_stop(manifest.settings)
    assert manifest.bridge["securityContext"]["readOnlyRootFilesystem"]


@MANIFESTS
def test_an_embedded_configuration_loads_and_serves_its_probes_and_a_turn(path, vendor, tmp_path, request):
    manifest, admin = Manifest(path), f"127.0.0.1:{free_port()}"
    toml = manifest.toml.replace('kind = "maiagent"', f'kind = "maiagent"\nbase_url = "{vendor.url}"')
    assert vendor.url in toml
    check(manifest.mount(tmp_path / "checked", toml))

    toml = toml.replace(manifest.settings["admin_listen"], admin)
    if "mcp_servers" in manifest.settings:
        orders = OrderServer(PYTHON_SERVER, {})
        request.addfinalizer(orders.stop)
        orders.start()
        toml = toml.replace(":9000", f":{orders.port}")
    toml = toml.replace(manifest.settings["models"]["support"]["target"], CHATBOT)
    with serving("serve", "--store", "memory:", **manifest.mount(tmp_path / "served", toml)) as address:
        for probe in [probe["httpGet"] for name, probe in manifest.bridge.items() if name.endswith("Probe")]:
            with urlopen(f"http://{admin}{probe['path']}") as reply:
                assert (probe["port"], reply.status) == ("admin", 200)
        vendor.script.append(["Friday."])
        with OpenAI(base_url=f"http://{address}/v1", api_key=manifest.secrets.get("client", "unused")) as client:
            assert client.responses.create(model="support", input="When?").output_text == "Friday."


def test_the_replicated_manifests_store_is_one_that_keeps_turns(vendor, tmp_path):
    manifest, port = Manifest(ROOT / "deploy/kubernetes/replicated.yaml"), free_port()
    [store] = manifest.only("StatefulSet")["spec"]["template"]["spec"]["containers"]
    local = {"/data": tmp_path, "$(PASSWORD)": manifest.secrets["store"]}
    arguments = [local.get(argument, argument) for argument in store["args"]]
    command = [os.environ.get("REDIS_SERVER", "redis-server"), *arguments, "--bind", "127.0.0.1", "--port", str(port)]

    toml = manifest.toml.replace('kind = "maiagent"', f'kind = "maiagent"\nbase_url = "{vendor.url}"')
    assert vendor.url in toml
    variables = manifest.mount(tmp_path, toml.replace(manifest.settings["models"]["support"]["target"], CHATBOT))
    variables["BRIDGE_STORE"] = variables["BRIDGE_STORE"].replace("bridge-store:6379", f"127.0.0.1:{port}")
    assert variables["BRIDGE_STORE"].endswith(f"@127.0.0.1:{port}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            printed = check(variables, "--live")
        finally:
            server.kill()
    assert "store: each write is synced to disk" in printed and "store: warning" not in printed


def test_the_compose_file_fits_its_schema():
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE]
    subprocess.run(command, check=True)


def test_the_compose_service_has_a_valid_environment_and_time_to_drain(vendor, tmp_path):
    service = yaml.safe_load(COMPOSE.read_text())["services"]["bridge"]
    given = {"BRIDGE_API_KEY": "key-of-clients", "MAIAGENT_API_KEY": KEY, "MAIAGENT_BASE_URL": vendor.url}

    def expand(found):
        return given[found[1]] if found[2] == "?" else given.get(found[1], found[3])

    variables = {name: re.sub(r"\$\{(\w+):([?-])(.*)\}", expand, text) for name, text in service["environment"].items()}
    check(variables | {"HOME": str(tmp_path)})
    assert (COMPOSE.parent / service["build"] / "Dockerfile").exists()
    assert int(service["stop_grace_period"].removesuffix("s")) > seconds_to_stop({})
