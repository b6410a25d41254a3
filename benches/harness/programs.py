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
SMG_VERSION = "1.13.0"


@cache
def bridge() -> Path:
    if named := os.environ.get("BRIDGE_BINARY"):
        return Path(named).resolve(strict=True)
    # This is the profile that `cargo install` uses.
    _run("cargo", "build", "--release", "--locked", "--target-dir", ROOT / "target")
    return ROOT / "target/release/responses-bridge"


def responses_proxy() -> Path:
    home = WORK / f"responses-proxy-{RESPONSES_PROXY_VERSION}"
    program = home / "bin/responses-proxy"
    if not program.exists():
        _run("cargo", "install", "--locked", "--root", home, f"responses-proxy@{RESPONSES_PROXY_VERSION}")
    return program


def litellm() -> Path:
    return _from_pypi("litellm", f"litellm[proxy]=={LITELLM_VERSION}", LITELLM_VERSION)


def smg() -> Path:
    return _from_pypi("smg", f"smg=={SMG_VERSION}", SMG_VERSION)


def _from_pypi(name: str, requirement: str, version: str) -> Path:
    home = WORK / f"{name}-{version}"
    program = home / "bin" / name
    if not program.exists():
        _run(sys.executable, "-m", "venv", home)
        _run(home / "bin/pip", "install", "--quiet", requirement)
    return program


def _run(*arguments: str | Path) -> None:
    subprocess.run(arguments, cwd=ROOT, stdout=sys.stderr, check=True)
