"""Where each program is. One that is missing is built or installed first."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LUA = ROOT / "benches/lua"
WORK = ROOT / "target/bench"
RESPONSES_PROXY_VERSION = "0.1.3"
LITELLM_VERSION = "1.108.22"


@cache
def bridge() -> Path:
    if named := os.environ.get("BRIDGE_BINARY"):
        return Path(named).resolve(strict=True)
    _run("cargo", "build", "--profile", "dist", "--locked", "--target-dir", ROOT / "target")
    return ROOT / "target/dist/responses-bridge"


def responses_proxy() -> Path:
    home = WORK / f"responses-proxy-{RESPONSES_PROXY_VERSION}"
    program = home / "bin/responses-proxy"
    if not program.exists():
        _run("cargo", "install", "--locked", "--root", home, f"responses-proxy@{RESPONSES_PROXY_VERSION}")
    return program


def litellm() -> Path:
    home = WORK / f"litellm-{LITELLM_VERSION}"
    program = home / "bin/litellm"
    if not program.exists():
        _run(sys.executable, "-m", "venv", home)
        _run(home / "bin/pip", "install", "--quiet", f"litellm[proxy]=={LITELLM_VERSION}")
    return program


def _run(*arguments: str | Path) -> None:
    subprocess.run(arguments, cwd=ROOT, stdout=sys.stderr, check=True)
