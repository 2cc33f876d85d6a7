"""nginx, serving a folder on loopback."""

import getpass
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.programs import free_ports, is_listening, wait_until


@contextmanager
def nginx(program: Path, root: Path, scratch: Path, settings: str = "") -> Iterator[str]:
    """Yields the server's URL. `settings` go into the `server` block of its configuration."""
    (port,) = free_ports(1)
    scratch.mkdir(parents=True, exist_ok=True)
    temporary = "".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (scratch / "nginx.conf").write_text(f"""
        daemon off; user {getpass.getuser()}; pid nginx.pid; worker_processes auto; events {{}}
        http {{
            {temporary} access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000;
            server {{ listen 127.0.0.1:{port}; root "{root}"; {settings} }}
        }}""")
    with subprocess.Popen([program, "-p", scratch, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            wait_until(lambda: is_listening(port), "nginx")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
