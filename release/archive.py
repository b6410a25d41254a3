#!/usr/bin/env python3
"""Makes the release archive for the system that it runs on, with its checksum. Needs Python 3.11, git and Rust."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from notices import write_notices
from project import ROOT, output

PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))["package"]
NAME, VERSION = PACKAGE["name"], PACKAGE["version"]
TARGET = output("rustc", "--print", "host-tuple")
IS_WINDOWS = "windows" in TARGET
PROGRAM = f"{NAME}.exe" if IS_WINDOWS else NAME
# The README, and what it links to.
DOCUMENTS = [":(glob)*.md", "LICENSE", "config", "deploy", "docs", "examples"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="pack this binary instead of building one")
    parser.add_argument("--output", type=Path, default=ROOT / "target/archives", help="default: target/archives")
    parser.add_argument("--tag", help="fail unless this is the tag of the version in Cargo.toml")
    arguments = parser.parse_args()
    if arguments.tag not in (None, f"v{VERSION}"):
        sys.exit(f"The tag is {arguments.tag}, but Cargo.toml has the version {VERSION}.")

    binary = (arguments.binary or build()).absolute()
    check(binary)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary) / f"{NAME}-{VERSION}-{TARGET}"
        fill(directory, binary)
        archive = pack(directory, arguments.output)
    write_checksum(archive)
    print(archive)


def build() -> Path:
    # The binary needs no C library of the user's. macOS does not allow that, and always has one.
    flags = "" if "apple" in TARGET else "-C target-feature=+crt-static"
    if IS_WINDOWS:
        # The main thread gets the 8 MiB that it has on the other systems.
        flags += " -C link-arg=/STACK:8388608"
    # Naming the target keeps the static flag away from build scripts and macros, which cannot be static.
    command = ["cargo", "build", "--profile", "dist", "--locked", "--target", TARGET, "--target-dir", "target"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"RUSTFLAGS": flags}, check=True)
    return ROOT / "target" / TARGET / "dist" / PROGRAM


def check(binary: Path) -> None:
    if not binary.is_file():
        sys.exit(f"There is no file {binary}.")
    version = output(binary, "--version")
    if version != f"{NAME} {VERSION}":
        sys.exit(f"{binary} is {version}, but Cargo.toml has the version {VERSION}.")
    # No test suite runs on macOS or Windows, so this is what stops a broken binary there.
    output(binary, "demo", "--once")


def fill(directory: Path, binary: Path) -> None:
    for name in output("git", "-c", "core.quotePath=false", "ls-files", "--", *DOCUMENTS).splitlines():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    shutil.copy(binary, directory / PROGRAM)
    write_notices(directory / "licenses", TARGET)


def pack(directory: Path, destination: Path) -> Path:
    stem = destination.absolute() / directory.name
    if IS_WINDOWS:
        return Path(shutil.make_archive(str(stem), "zip", directory.parent, directory.name))
    archive = Path(f"{stem}.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(directory, directory.name, filter=without_owner)
    return archive


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Unpacked by root, a file would otherwise belong to whoever has the builder's user id."""
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def write_checksum(archive: Path) -> None:
    """In the format that `sha256sum --check` reads."""
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    Path(f"{archive}.sha256").write_text(f"{digest}  {archive.name}\n", newline="\n")


if __name__ == "__main__":
    main()
