"""The ways to install it, each outside the checkout, and TLS with a real client."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from browser import open_device, shows, signed_in
from harness import BINARY, PROJECT, Demo, certificate, free_port, is_listening, until


def serves_mcp_and_the_console(lab, binary):
    demo = Demo(lab.room("demo"), str(binary))
    tools = demo.get("mcp", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode())
    assert "serial_run" in tools
    page = signed_in(lab, demo)
    open_device(page, "board-1")
    shows(page, "login:")


def test_the_debian_package(lab):
    package = subprocess.check_output([PROJECT / "packaging/build-deb"], text=True).strip()
    # A root of its own, so that the machine is left as it was.
    root = lab.folder / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    subprocess.run(
        ["dpkg", f"--root={root}", "--force-depends", "--force-not-root", "--log=/dev/null", "--unpack", package],
        check=True,
    )
    binary = root / "usr/bin/dutbroker"
    for path in "usr/share/man/man1/dutbroker-serve.1.gz", "usr/share/bash-completion/completions/dutbroker":
        assert (root / path).stat().st_size > 100
    subprocess.run([binary, "--config", *root.glob("etc/dutbroker/*"), "serve", "--check"], check=True)
    unit = lab.folder / "dutbroker.service"
    unit.write_text(
        (root / "lib/systemd/system/dutbroker.service").read_text().replace("/usr/bin/dutbroker", str(binary))
    )
    subprocess.run(["systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit], check=True)
    serves_mcp_and_the_console(lab, binary)


def test_cargo_install_from_a_git_url(lab):
    repository = lab.folder / "repository"
    shutil.copytree(PROJECT, repository, ignore=shutil.ignore_patterns(".git", "target", "node_modules"))
    git = ["git", "-C", repository, "-c", "user.name=check", "-c", "user.email=check@localhost"]
    for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "All of it"]:
        subprocess.run([*git, *words], check=True)
    # In the profile of the tests, with a copy of their dependencies, which are built already.
    build = Path(lab.enter_context(tempfile.TemporaryDirectory(dir=PROJECT / "target")))
    own = shutil.ignore_patterns("*dutbroker*", "promises*", "incremental")
    shutil.copytree(PROJECT / "target/debug", build / "debug", ignore=own)
    options = ["--locked", "--debug", "--root", lab.folder, "--target-dir", build]
    subprocess.run(
        ["cargo", "install", "--quiet", "--git", repository.as_uri(), "dutbroker", *options], cwd=lab.folder, check=True
    )
    serves_mcp_and_the_console(lab, lab.folder / "bin/dutbroker")


def test_tls_with_curl_and_the_command_line_and_a_renewed_certificate(lab):
    port, config = free_port(), lab.folder / "config.toml"
    http = f'[http]\nlisten = "127.0.0.1:{port}"\ntls_cert = "web.crt"\ntls_key = "web.key"\n'
    config.write_text(f'state_dir = "state"\nadb.enabled = false\nserial.allow = []\n{http}')
    authority, url = certificate(lab.folder, "web"), f"https://127.0.0.1:{port}"
    broker = lab.spawn(BINARY, "--config", config, "serve", stderr=subprocess.PIPE, text=True)
    assert re.search(f"{url}/#code=", broker.stderr.readline())
    until("it listens", lambda: is_listening(port))

    def answers(url):
        return (
            subprocess.run(
                ["curl", "-sf", "--noproxy", "*", "--cacert", authority, f"{url}/healthz"], check=False
            ).returncode
            == 0
        )

    assert answers(url) and not answers(url.replace("https", "http"))
    token = subprocess.check_output([BINARY, "--config", config, "token", "create", "ci"], text=True)
    env = {"PATH": os.defpath, "DUTBROKER_TOKEN": token, "SSL_CERT_FILE": str(authority)}
    assert json.loads(subprocess.check_output([BINARY, "--url", url, "call", "farm_status"], env=env))["ok"]
    certificate(lab.folder, "web")
    assert not answers(url)
    broker.send_signal(1)
    until("the new certificate is served", lambda: answers(url))
