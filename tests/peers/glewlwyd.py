"""Sets up Debian's Glewlwyd as an OpenID provider, in the working directory.

`prepare ROOT PORT` writes its database and configuration, given the folder that its packages are
unpacked in. `populate PORT BRIDGE` then adds the user alice and two clients through its own API.
"""

import json
import sqlite3
import subprocess
import sys
import urllib.request
from pathlib import Path


def prepare(root, port):
    schema = Path(root, "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3").read_text()
    sqlite3.connect("glewlwyd.db").executescript(schema)
    modules = f"{root}/usr/lib/glewlwyd"
    Path("web").mkdir()
    Path("web/login.html").write_text("<title>Log in</title>")
    Path("glewlwyd.conf").write_text(f"""
        port={port}
        bind_address="127.0.0.1"
        external_url="http://localhost:{port}"
        api_prefix="api"
        login_url="login.html"
        static_files_path="web/"
        static_files_mime_types=({{extension=".html" mime_type="text/html"}})
        log_mode="console"
        cookie_secure=0
        admin_scope="g_admin"
        profile_scope="g_profile"
        user_module_path="{modules}/user"
        user_middleware_module_path="web"
        client_module_path="{modules}/client"
        user_auth_scheme_module_path="{modules}/scheme"
        plugin_module_path="{modules}/plugin"
        hash_algorithm="SHA512"
        database={{type="sqlite3" path="glewlwyd.db"}}
    """)


def populate(port, bridge):
    api = f"http://localhost:{port}/api"
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())

    def send(path, body, method="POST"):
        headers = {"Content-Type": "application/json"}
        data = json.dumps(body).encode()
        opener.open(urllib.request.Request(f"{api}/{path}", data, headers, method=method))

    key = subprocess.check_output(["openssl", "genrsa", "2048"], text=True)
    public = subprocess.check_output(["openssl", "pkey", "-pubout"], input=key, text=True)
    # A new database has this administrator.
    send("auth/", {"username": "admin", "password": "password"})
    send("scope/", {"name": "mcp", "password_required": False})
    parameters = {
        "iss": f"{api}/oidc",
        "jwt-type": "rsa",
        "jwt-key-size": "256",
        "key": key,
        "cert": public,
        "jwks-show": True,
        "auth-type-code-enabled": True,
        "auth-type-refresh-enabled": True,
        "allow-non-oidc": True,
        "pkce-allowed": True,
        # As with Entra ID, `sub` then differs between a client and the console.
        "subject-type": "pairwise",
        "additional-parameters": [{"user-parameter": "username", "token-parameter": "login"}],
        "claims": [{"name": "login", "user-property": "username", "mandatory": True}],
        "resource-allowed": True,
        "resource-scope": {"mcp": [f"{bridge}/mcp"]},
    }
    send("mod/plugin/", {"module": "oidc", "name": "oidc", "parameters": parameters})
    send(
        "user/", {"username": "alice", "password": "hers", "scope": ["g_profile", "openid", "mcp"]}
    )
    client = {"enabled": True, "authorization_type": ["code"], "scope": []}
    send(
        "client/",
        {**client, "client_id": "editor", "redirect_uri": ["http://127.0.0.1:1/callback"]},
    )
    console = {
        "client_id": "console",
        "confidential": True,
        "password": "console-secret",
        "token_endpoint_auth_method": ["client_secret_basic"],
        "redirect_uri": [f"{bridge}/sign-in/callback"],
    }
    send("client/", client | console)
    send("auth/", {"username": "alice", "password": "hers"})
    for name in ("editor", "console"):
        send(f"auth/grant/{name}", {"scope": "openid mcp"}, "PUT")


{"prepare": prepare, "populate": populate}[sys.argv[1]](*sys.argv[2:])
