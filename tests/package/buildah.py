"""Builds and runs images with no container engine and no registry."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from manual import ROOT

BUILDER = "localhost/builder"
CACHE = ROOT / "target/package/image"
# What a C compiler and the Dockerfile's shell commands need.
SYSTEM = ["/bin", "/lib", "/lib64", "/usr", "/etc/alternatives", "/etc/ssl/certs"]


class Buildah:
    def __init__(self, directory):
        self.directory = directory
        storage = ["--storage-driver", "vfs", "--root", directory / "root", "--runroot", directory / "run"]
        self.command = ["buildah", *storage]

    def __call__(self, *arguments):
        return output(*self.command, *arguments)

    def build(self, dockerfile, name):
        CACHE.mkdir(parents=True, exist_ok=True)
        mounts = [*self.make_builder(), f"{CACHE}:/src/target"]
        # Only Docker's format keeps HEALTHCHECK.
        flags = ["--isolation", "chroot", "--pull-never", "--format", "docker", "--build-arg", f"BUILDER={BUILDER}"]
        print(self("build", *flags, *[f"--volume={mount}" for mount in mounts], "-f", dockerfile, "-t", name, ROOT))

    def make_builder(self):
        """Stands in for the `rust` image. It is nearly empty: the mounts that are returned bring this host's tools."""
        container = self("from", "scratch")
        root = Path(self("mount", container))
        (root / "tmp").mkdir()
        system = [path for path in map(Path, SYSTEM) if path.exists()]
        for link in filter(Path.is_symlink, system):
            (root / link.relative_to("/")).symlink_to(link.readlink())
        variables = ["PATH=/rust/bin:/usr/bin:/bin", "CARGO_HOME=/cargo", "CARGO_NET_OFFLINE=true"]
        self("config", *[f"--env={variable}" for variable in variables], container)
        self("commit", "--quiet", "--rm", container, BUILDER)

        cargo = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
        rust = [f"{output('rustc', '--print', 'sysroot')}:/rust:ro", f"{cargo}:/cargo:ro"]
        return rust + [f"{path}:{path}:ro" for path in system if not path.is_symlink()]

    def settings(self, image):
        return json.loads(self("inspect", "--type", "image", image))["Docker"]["config"]

    def size(self, image):
        """Uncompressed, in bytes."""
        archive = self.directory / "image.tar"
        self("push", "--quiet", image, f"docker-archive:{archive}")
        return archive.stat().st_size

    def container(self, image):
        # Without --dns=none, buildah covers a mounted resolv.conf with the host's.
        return self("from", "--pull-never", "--http-proxy=false", "--dns=none", image)

    @contextmanager
    def start(self, container, command, variables, files):
        """Runs as the image's own user, on this host's network. `files` maps paths inside to files outside."""
        flags = [f"--env={name}={value}" for name, value in variables.items()]
        flags += [f"--volume={outside}:{inside}:ro" for inside, outside in files.items()]
        command = [*self.command, "run", "--isolation", "chroot", *flags, container, "--", *command]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, **pipes) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.kill(innermost(process.pid), signal.SIGKILL)


def innermost(pid):
    """The contained process. buildah runs it below several of its own, which end when it does."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                return innermost(int(status.parent.name))
    return pid


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
