"""Runs commands in the checkout."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout.strip()
