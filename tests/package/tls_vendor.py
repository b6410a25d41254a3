"""The scripted MaiAgent behind TLS, with an authority made for the occasion."""

import ssl
import subprocess
from contextlib import suppress

from vendor import Vendor

HOST = "maiagent.vendor.test"


class TlsVendor(Vendor):
    def __init__(self, directory):
        def certify(name, *flags):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
            command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *flags]
            subprocess.run(command, cwd=directory, capture_output=True, check=True)

        certify("authority")
        leaf = ["-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
        certify("vendor", "-CA", "authority.pem", "-CAkey", "authority.key", *leaf)
        self.authority = directory / "authority.pem"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(directory / "vendor.pem", directory / "vendor.key")
        super().__init__()
        self.url = f"https://{HOST}:{self.server_port}"

    def get_request(self):
        connection, address = super().get_request()
        return self.context.wrap_socket(connection, server_side=True), address

    def shutdown_request(self, request):
        # Replies end where the connection does, and rustls takes an end without close_notify for a cut.
        with suppress(OSError):
            request.unwrap()
        super().shutdown_request(request)
