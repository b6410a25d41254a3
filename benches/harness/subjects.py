"""The proxies that are measured, and how each is set up. Each checks a client's key, except nginx and SMG."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from . import nginx, programs
from .bodies import KEY, MODEL
from .process import Command, free_port
from .vendor import Vendor

DATABASE = "bridge.db"
SECOND_MODEL = "second"
FAILING_MODEL = "failing"


@dataclass(frozen=True)
class Subject:
    name: str
    # Whether its clients speak Chat Completions, and not Responses.
    through_chat: bool = field(default=False, kw_only=True)
    ready_path: ClassVar[str]

    def install(self) -> None:
        pass

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        raise NotImplementedError


class Nginx(Subject):
    ready_path = "/ready"

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        return nginx.floor(directory, port, vendor)


@dataclass(frozen=True)
class Bridge(Subject):
    backend: str
    store: str
    max_size: str | None = None
    durable: bool = True
    workers: int = 1
    has_mcp_server: bool = False
    # It serves SECOND_MODEL.
    second_vendor: Vendor | None = None
    # It serves FAILING_MODEL, whose fallback is MODEL.
    failing_vendor: Vendor | None = None
    ready_path = "/readyz"

    def install(self) -> None:
        programs.bridge()

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        (directory / "bridge.toml").write_text(f"""
            listen = "127.0.0.1:{port}"
            workers = {self.workers}
            [store]
            url = "{self.store}"
            durable = {json.dumps(self.durable)}
            {f'max_size = "{self.max_size}"' if self.max_size else ""}
            [tenants.bench]
            api_key_env = "CLIENT_KEY"
            {self._model(MODEL, vendor)}
            {self._mcp_server(vendor) if self.has_mcp_server else ""}
            {self._model(SECOND_MODEL, self.second_vendor) if self.second_vendor else ""}
            {self._failing_model(self.failing_vendor) if self.failing_vendor else ""}
            """)
        arguments = [str(programs.bridge()), "serve", "--config", "bridge.toml"]
        return Command(arguments, {"CLIENT_KEY": KEY, "VENDOR_KEY": "canned", **vendor.trust()})

    def _mcp_server(self, vendor: Vendor) -> str:
        return f"""
            mcp_servers = ["canned"]
            [mcp_servers.canned]
            url = "{vendor.url}/mcp"
            """

    def _failing_model(self, vendor: Vendor) -> str:
        return f"""
            {self._model(FAILING_MODEL, vendor)}
            fallbacks = ["{MODEL}"]
            [backends.{FAILING_MODEL}.timeouts]
            first_byte = "1s"
            """

    def _model(self, name: str, vendor: Vendor) -> str:
        return f"""
            [backends.{name}]
            kind = "{self.backend}"
            base_url = "{vendor.url}"
            api_key_env = "VENDOR_KEY"
            [models.{name}]
            backend = "{name}"
            target = "0b6f3c1e-0000-4000-8000-000000000001"
            max_message_chars = 20000000 # The longest replayed history must fit one message when it is first seen.
            """


class Smg(Subject):
    # It answers `/liveness` before it has found the vendor's models.
    ready_path = "/readiness"

    def install(self) -> None:
        programs.smg()

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        addresses = ["--host", "127.0.0.1", "--port", str(port), "--worker-urls", vendor.url.removesuffix("/v1")]
        metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
        routing = ["--backend", "openai", "--policy", "round_robin", "--history-backend", "memory"]
        switched_off = ["--disable-health-check", "--disable-load-monitoring", "--disable-tokenizer-autoload"]
        # Its default on two cores is 4,096, which is fewer than the open streams.
        limits = ["--max-concurrent-requests", "10000"]
        arguments = [str(programs.smg()), "launch", *addresses, *metrics, *routing, *switched_off, *limits]
        return Command(arguments, {"HF_HUB_OFFLINE": "1", **vendor.trust()})


class ResponsesProxy(Subject):
    ready_path = "/health"

    def install(self) -> None:
        programs.responses_proxy()

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        server = {"listen_addr": f"127.0.0.1:{port}", "request_timeout": 600, "auth": {"enabled": True, "keys": [KEY]}}
        provider = {"api_key": "canned", "base_url": vendor.url}
        model = {"model": MODEL, "provider": provider, "downstream_model": "canned"}
        (directory / "config.yaml").write_text(json.dumps({"server": server, "models": [model]}))
        return Command([programs.responses_proxy()], {"CONFIG_PATH": "config.yaml"})


class LiteLlm(Subject):
    ready_path = "/health/liveliness"

    def install(self) -> None:
        programs.litellm()

    def command(self, directory: Path, port: int, vendor: Vendor) -> Command:
        parameters = {"model": "openai/canned", "api_base": vendor.url, "api_key": "canned"}
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": parameters}],
            "general_settings": {"master_key": KEY},
        }
        (directory / "config.yaml").write_text(json.dumps(config))
        # Each of these is otherwise fetched from the internet.
        tables = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
        arguments = [str(programs.litellm()), "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
        local = {f"LITELLM_LOCAL_{table}": "True" for table in tables}
        # In its other mode it loads any .env file that it finds above itself.
        return Command(arguments, {"LITELLM_MODE": "PRODUCTION", **local, **vendor.trust()})


NGINX = Nginx("nginx", through_chat=True)
# It does not translate Responses.
SMG = Smg("smg", through_chat=True)
CHAT_TO_CHAT = Bridge("chat-to-chat", "chat", "memory:", through_chat=True)
CHAT_TO_MAIAGENT = Bridge("chat-to-maiagent", "maiagent", "memory:", through_chat=True)
MAIAGENT = Bridge("responses-to-maiagent", "maiagent", "memory:")
CHAT = Bridge("responses-to-chat", "chat", "memory:")
MAIAGENT_SQLITE = Bridge("responses-to-maiagent-sqlite", "maiagent", f"sqlite:{DATABASE}")
CHAT_SQLITE = Bridge("responses-to-chat-sqlite", "chat", f"sqlite:{DATABASE}")
TWO_WORKERS = Bridge("two-workers", "maiagent", "memory:", workers=2)
RESPONSES_PROXY = ResponsesProxy("responses-proxy")
LITELLM = LiteLlm("litellm", through_chat=True)
IN_MEMORY = (CHAT_TO_CHAT, CHAT_TO_MAIAGENT, CHAT, MAIAGENT)
ALL = (NGINX, SMG, *IN_MEMORY, MAIAGENT_SQLITE, CHAT_SQLITE, TWO_WORKERS, RESPONSES_PROXY, LITELLM)
