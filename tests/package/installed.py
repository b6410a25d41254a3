"""What the tests of the crate, the repository and the archive share."""

import os
import subprocess
import tomllib

from manual import ROOT

PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
NAME, STEM = PACKAGE["name"], f"{PACKAGE['name']}-{PACKAGE['version']}"


def run(*command, cwd=ROOT, **variables):
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def assert_runs_the_demo(binary):
    assert not binary.is_relative_to(ROOT)
    printed = run("env", "--ignore-environment", binary, "demo", "--once", cwd=binary.parent)
    assert 'Answer: Here is what I found: {"status":"shipped"' in printed, printed
