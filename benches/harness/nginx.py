"""nginx in its two parts: the canned vendor, and the plain reverse proxy that is the floor."""

from pathlib import Path

from .process import Command
from .programs import LUA
from .vendor import Vendor


def vendor(directory: Path, vendor: Vendor) -> Command:
    files = vendor.certificates
    tls = f"ssl_certificate {files}/cert.pem; ssl_certificate_key {files}/key.pem; ssl_protocols TLSv1.3;"
    modules = "".join(f"load_module /usr/lib/nginx/modules/{name}_module.so;" for name in ("ndk_http", "ngx_http_lua"))
    http = f"""
        init_by_lua_block {{ answer = dofile("{LUA}/vendor.lua") }}
        lua_check_client_abort on;
        server {{
            listen 127.0.0.1:{vendor.port} backlog=4096 {"ssl" if files else ""};
            {tls if files else ""}
            location / {{ content_by_lua_block {{ answer() }} }}
        }}"""
    return _command(directory, modules, http)


def floor(directory: Path, port: int, vendor: Vendor) -> Command:
    http = f"""
        upstream vendor {{ server 127.0.0.1:{vendor.port}; keepalive 64; keepalive_requests 1000000000; }}
        server {{
            listen 127.0.0.1:{port} backlog=4096;
            location = /ready {{ return 200; }}
            location = /v1/chat/completions {{
                proxy_pass {vendor.scheme}://vendor;
                proxy_ssl_protocols TLSv1.3;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_buffering off;
                proxy_read_timeout 10m;
            }}
        }}"""
    return _command(directory, "", http)


def _command(directory: Path, modules: str, http: str) -> Command:
    paths = "".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(f"""{modules}
        daemon off;
        master_process off;
        pid nginx.pid;
        events {{ worker_connections 12000; }}
        http {{
            {paths}
            access_log off;
            keepalive_requests 1000000000;
            keepalive_timeout 1h;
            client_max_body_size 40m;
            client_body_buffer_size 40m;
            {http}
        }}""")
    return Command(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"], {})
