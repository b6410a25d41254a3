"""Where the canned vendor is, and the certificate that it has if it speaks TLS."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Vendor:
    port: int
    # The folder that has ca.pem, cert.pem and key.pem.
    certificates: Path | None = None

    @property
    def scheme(self) -> str:
        return "https" if self.certificates else "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}/v1"

    def trust(self) -> dict[str, str]:
        """The variables under which a proxy accepts its certificate."""
        return {"SSL_CERT_FILE": str(self.certificates / "ca.pem")} if self.certificates else {}


def make_certificates(directory: Path) -> Path:
    def request(*arguments: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        subprocess.run(["openssl", "req", "-x509", *key, *arguments], cwd=directory, check=True, capture_output=True)

    request("-subj", "/CN=bench", "-addext", "keyUsage=keyCertSign", "-keyout", "ca-key.pem", "-out", "ca.pem")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    request(
        "-subj", "/CN=vendor", *leaf, "-CA", "ca.pem", "-CAkey", "ca-key.pem", "-keyout", "key.pem", "-out", "cert.pem"
    )
    return directory
