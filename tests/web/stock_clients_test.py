"""Stock clients of Connect and gRPC-Web call our server.  stock_clients_test.py SERVER SUITE

A suite whose client cannot be had, as without a network, ends with status 77: ctest skips it.
"""

import functools
import http.server
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
import urllib.request
from pathlib import Path
from typing import Any

SERVER = sys.argv.pop(1)
HERE = Path(__file__).resolve().parent
PROTOC = ["protoc", f"--proto_path={HERE.parent.parent}", "tests/web/shop.proto"]
PATIENCE_S = 120
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(url: str, body: object = None, method: str | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(urllib.request.Request(url, data, method=method), timeout=PATIENCE_S) as reply:
        return json.load(reply)


class WithServer(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder, ignore_errors=True)

    def spawn(self, *command: str) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        process = self.enterContext(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        self.addCleanup(process.kill)
        return process

    def serve(self, *origins: str) -> str:
        flags = ["--logtostderr", "--minloglevel=1", "--flare_concurrency_hint=2"]
        server = self.spawn(SERVER, *flags, "--flare_server_cors_origins=" + ",".join(origins))
        assert server.stdout
        return "http://" + server.stdout.readline().strip()

    def fetch(self, *command: str) -> None:
        if not shutil.which(command[0]) or subprocess.call(command, cwd=self.folder) != 0:
            self.skipTest(f"cannot run {' '.join(command)}")


class Curl(WithServer):
    def test_it_posts_gets_and_is_told_what_is_wrong(self) -> None:
        shop = self.serve() + "/flare.web.Shop/"
        for version in ("--http1.0", "--http1.1", "--http2-prior-knowledge"):

            def curl(*arguments: str, version: str = version) -> str:
                command = ["curl", "-sS", "--noproxy", "*", "-w", " %{http_code}", version]
                return subprocess.check_output([*command, *arguments], text=True)

            tea = '{"itemName":"tea"}'
            self.assertEqual(
                curl("--json", '{"item_name":"tea","x":1}', shop + "Buy"), tea + " 200"
            )
            query = ["-G", "-d", "encoding=json", "--data-urlencode", f"message={tea}"]
            self.assertEqual(curl(*query, shop + "Look"), tea + " 200")
            self.assertRegex(curl(*query, shop + "Buy"), "NO_SIDE_EFFECTS\n 405$")
            self.assertRegex(curl("-d", tea, shop + "Buy"), "application/json\n 415$")
            self.assertRegex(
                curl("--json", "{", shop + "Buy"), '^{"code":"invalid_argument".* 400$'
            )


class ConnectGo(WithServer):
    def test_it_makes_every_kind_of_call_in_every_mode(self) -> None:
        shutil.copytree(HERE / "go", self.folder, dirs_exist_ok=True)
        self.fetch("go", "mod", "download")
        subprocess.check_call(["go", "build", "-o", ".", "tool"], cwd=self.folder)
        for plugin in ("go", "connect-go"):
            options = f"Mtests/web/shop.proto=shop/tests/web,module=shop:{self.folder}"
            program = self.folder / f"protoc-gen-{plugin}"
            subprocess.check_call([*PROTOC, f"--plugin={program}", f"--{plugin}_out={options}"])
        environment = os.environ | {"SHOP_URL": self.serve()}
        command = ["go", "test", "-count=1", "-vet=off", "."]
        subprocess.check_call(command, cwd=self.folder, env=environment)


class QuietFiles(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


class Browser(WithServer):
    """One browser for all the checks, as starting it takes longer than they do."""

    def install_page(self) -> None:
        shutil.copytree(HERE / "page", self.folder, dirs_exist_ok=True)
        self.fetch("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=1")
        subprocess.check_call([*PROTOC, f"--descriptor_set_out={self.folder}/shop.binpb"])
        imports = {}
        for manifest in self.folder.glob("node_modules/@*/*/package.json"):
            package = json.loads(manifest.read_text())
            for entry, files in package["exports"].items():
                module = files["import"]
                path = module if isinstance(module, str) else module["default"]
                imports[package["name"] + entry[1:]] = f"/node_modules/{package['name']}{path[1:]}"
        page = self.folder / "index.html"
        page.write_text(page.read_text().replace("IMPORTS", json.dumps({"imports": imports})))

    def serve_page(self) -> int:
        files = functools.partial(QuietFiles, directory=str(self.folder))
        server = self.enterContext(http.server.ThreadingHTTPServer(("127.0.0.1", 0), files))
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        return server.server_port

    def start_browser(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.spawn("chromedriver", f"--port={port}")
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.02)
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={self.folder}/profile",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        wanted = {"goog:chromeOptions": {"args": flags}, "timeouts": {"script": PATIENCE_S * 1000}}
        sessions = f"http://127.0.0.1:{port}/session"
        made = ask(sessions, {"capabilities": {"alwaysMatch": wanted}})
        self.session = f"{sessions}/{made['value']['sessionId']}"
        self.addCleanup(ask, self.session, method="DELETE")

    def run_on_page(self, function: str, *arguments: object) -> Any:
        script = f"""return import('/calls.js').then((calls) => calls.{function}(...arguments))
                                               .catch((error) => String(error))"""
        return ask(self.session + "/execute/sync", {"script": script, "args": arguments})["value"]

    def check_that_both_transports_work(self, url: str) -> None:
        tags = {"x-tag": "blue", "x-tag-bin": "AP8"}
        missing = {"error": ["NotFound", 'no "café"\n100%', ["missing"]]}
        for web, binary in itertools.product((False, True), repeat=2):
            with self.subTest(web=web, binary=binary):
                mode = {"web": web, "binary": binary, "cookies": True}
                expected = {
                    "buy": tags | {"result": "thé"},
                    "look": tags | {"result": "a+b"},
                    "missing": tags | missing,
                    "list": tags | {"counts": [1, 2, 3], "result": "end"},
                    "broken": tags | missing | {"counts": [1, 2]},
                    "timeout": 90000,
                    "early": 1,
                }
                self.assertEqual(self.run_on_page("callEverything", url, mode), expected)

    def check_that_nothing_is_called(self, url: str, named_as: str) -> None:
        for web in (False, True):
            self.assertEqual(self.run_on_page("buy", named_as, {"web": web}), "Unknown")
        self.assertEqual(self.run_on_page("sendSimpleRequests", named_as), "sent")
        self.assertEqual(self.run_on_page("listen", named_as), "refused")
        self.assertEqual(ask(url + "/calls"), 0)

    def test_a_page_calls_only_a_server_that_names_its_origin(self) -> None:
        if not shutil.which("chromedriver"):
            self.skipTest("there is no chromedriver: see tools/setup browser")
        self.maxDiff = None
        self.install_page()
        origin = f"http://127.0.0.1:{self.serve_page()}"
        self.start_browser()
        ask(self.session + "/url", {"url": origin + "/index.html"})

        url = self.serve("https://other.test", origin)
        self.check_that_both_transports_work(url)
        self.assertEqual(self.run_on_page("listen", url), [" thé\n\nid: 9\n", "7 event: x"])
        before = ask(url + "/calls")
        self.assertEqual(self.run_on_page("sendSimpleRequests", url), "sent")
        self.assertEqual(ask(url + "/calls") - before, 7)  # The six for /form, and Look.

        for url in (self.serve(), self.serve("https://other.test")):
            self.check_that_nothing_is_called(url, url)
            # A browser sends no Sec-Fetch-Site to a name without TLS.
            self.check_that_nothing_is_called(url, url.replace("127.0.0.1", "shop.test"))

        url = self.serve("*")
        self.assertEqual(self.run_on_page("buy", url, {"cookies": True}), "Unknown")
        self.assertEqual(ask(url + "/calls"), 0)
        self.assertEqual(self.run_on_page("buy", url, {"cookies": False}), "served")


if __name__ == "__main__":
    result = unittest.main(exit=False).result
    sys.exit(1 if not result.wasSuccessful() else 77 if result.skipped else 0)
