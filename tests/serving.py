"""`profjob serve` as an ordinary user, and Debian's nginx in front of it."""

import base64
import contextlib
import http.client
import socket
import subprocess
from urllib.parse import urlsplit

from support import wait_for

NGINX = """
daemon off; user www-data {group}; pid {folder}/pid; error_log {folder}/errors;
events {{}}
http {{
    access_log off; client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
    server {{
        listen 127.0.0.1:{port};
        location /profjob/ {{
            auth_basic "cluster";
            auth_basic_user_file {folder}/users;
            proxy_set_header X-Remote-User $remote_user;
            proxy_pass http://unix:{socket}:;
        }}
        location /open/ {{
            proxy_set_header X-Remote-User $remote_user_if_any;
            proxy_pass http://unix:{socket}:/;
        }}
    }}
    map $uri $remote_user_if_any {{ default ""; }}
}}
"""


@contextlib.contextmanager
def serving(user, words=""):
    """Gives the first line that it prints. It must end with no warning."""
    with user.start(f"exec profjob serve {words}", limit_s=900) as server:
        try:
            yield server.stdout.readline().strip() or server.stderr.read()
        finally:
            server.terminate()
        said = server.communicate()[1]
    assert "Traceback" not in said and "profjob:" not in said, said


@contextlib.contextmanager
def nginx(folder, path, group, users):
    """Gives its address. `/profjob/` asks for a password, and `/open/` names no user."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder.mkdir(0o755)
    (folder / "users").write_text("".join(f"{name}:{{PLAIN}}word\n" for name in users))
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port, socket=path, group=group))
    command = ["/usr/sbin/nginx", "-e", folder / "errors", "-c", folder / "conf"]
    with subprocess.Popen(command) as server:
        try:
            wait_for((folder / "pid").exists)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def get(url, user=None, method="GET", **headers):
    """The status and the text. A redirect's text is where it leads."""
    parts = urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if user:
        headers["Authorization"] = f"Basic {base64.b64encode(f'{user}:word'.encode()).decode()}"
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.getheader("Location") or answer.read().decode()
