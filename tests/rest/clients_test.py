"""REST as outside tools see it. Usage: clients_test.py LIBRARY_SERVER ORDERS SUITE"""

import importlib
import json
import re
import shlex
import subprocess
import sys
import unittest
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools/bench"))
from harness import process

MANUAL = Path(__file__).resolve().parents[2] / "docs/guide/rest.md"
LIBRARY, ORDERS = sys.argv[1:3]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def curl(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["curl", "--silent", "--noproxy", "*", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


class Curl(unittest.TestCase):
    def test_the_commands_of_the_manual_work_over_both_versions(self) -> None:
        commands = re.findall(r"^curl (.*)", MANUAL.read_text(), re.M)
        order = {"id": "1", "customer": "ann", "item": "kettle", "quantity": 2}
        for version in ("--http1.1", "--http2-prior-knowledge"):
            with self.subTest(version), process.serve([ORDERS], process.CPUS) as server:
                lines = [command.replace(":5567", f":{server.port}") for command in commands]
                replies = [json.loads(curl(version, *shlex.split(line)).stdout) for line in lines]
                created, listed, cancelled, document = replies
                self.assertEqual(created, order)
                self.assertEqual(listed, {"orders": [order]})
                self.assertEqual(cancelled, {**order, "cancelled": True})
                self.assertEqual(document["info"]["title"], "Orders")

    def test_a_download_that_fails_does_not_look_complete(self) -> None:
        with process.serve([LIBRARY], process.CPUS) as server:
            url = f"127.0.0.1:{server.port}/v1/download?pageSize=2"
            for version in ("--http1.1", "--http2-prior-knowledge"):
                whole = curl(version, "-dab", url)
                self.assertEqual((whole.returncode, whole.stdout), (0, "abab"))
                self.assertNotEqual(curl(version, "-dab", f"{url}&flag=true").returncode, 0)


class OpenApi(unittest.TestCase):
    def setUp(self) -> None:
        server = self.enterContext(process.serve([LIBRARY], process.CPUS))
        self.origin = f"http://127.0.0.1:{server.port}"
        self.document = self.ask("GET", "/openapi.json")

    def ask(self, method: str, target: str, body: object = None) -> Any:
        request = urllib.request.Request(self.origin + target, method=method)
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        try:
            return json.load(DIRECT.open(request, timeout=60))
        except urllib.error.HTTPError as failure:
            return json.load(failure)

    def check(self, value: object, schema: dict[str, Any]) -> None:
        validator = importlib.import_module("openapi_schema_validator").OAS30Validator
        validator({**schema, "components": self.document["components"]}).validate(value)

    def test_the_document_is_valid(self) -> None:
        importlib.import_module("openapi_spec_validator").validate(self.document)
        self.assertEqual(self.document["info"]["title"], 'The "library"')
        shapes = [re.sub("{.*?}", "{}", path) for path in self.document["paths"]]
        self.assertEqual(len(shapes), len(set(shapes)))

    def test_each_field_is_in_one_place(self) -> None:
        def names(path: str, method: str, place: str) -> set[str]:
            parameters = self.document["paths"][path][method]["parameters"]
            return {parameter["name"] for parameter in parameters if parameter["in"] == place}

        query = names("/v1/items/{id}", "get", "query")
        self.assertLessEqual({"name", "pageSize", "tags", "book.title", "time", "boxed"}, query)
        self.assertFalse({"id", "book", "books", "counts", "book.sequel.name"} & query)
        self.assertEqual(names("/v1/items/{id}", "put", "query"), set())
        self.assertNotIn("book.title", names("/v1/books/{books_id}", "patch", "query"))
        self.assertEqual(names("/v1/items/{id}", "delete", "path"), {"id"})
        self.assertNotIn("/v1/collect", self.document["paths"])

    def test_the_server_answers_each_json_operation_as_described(self) -> None:
        samples = {"date-time": "2030-01-31T12:00:00Z", "google-duration": "1s", "byte": "AA"}
        asked = 0
        for path, operations in self.document["paths"].items():
            for method, operation in operations.items():
                content = operation["responses"]["200"]["content"].get("application/json")
                if not content or operation.get("deprecated"):
                    continue
                query = [
                    f"{urllib.parse.quote(p['name'])}={samples.get(p['schema'].get('format'), 1)}"
                    for p in operation["parameters"]
                    if p["in"] == "query" and not p["name"].startswith("right.")  # Of a oneof.
                ]
                with self.subTest(method=method, path=path):
                    target = f"{re.sub('{.*?}', '1', path)}?{'&'.join(query)}"
                    reply = self.ask(method.upper(), target)
                    self.assertFalse(isinstance(reply, dict) and "code" in reply, reply)
                    self.check(reply, content["schema"])
                    asked += 1
        self.assertGreater(asked, 20)

    def test_the_schemas_fit_a_full_message_and_a_failure_and_not_everything(self) -> None:
        responses = self.document["paths"]["/v1/items/{id}"]["put"]["responses"]
        item, failure = (responses[k]["content"]["application/json"]["schema"] for k in responses)
        sent = {"books": [{"pages": [1]}], "counts": {"a": 1}, "extra": {"a": [None]}, "id": "1"}
        self.assertEqual(self.ask("PUT", "/v1/items/1", sent), sent)
        self.check(sent, item)
        self.check(self.ask("PUT", "/v1/items/x"), failure)
        for wrong in ({"id": 1}, {"counts": {"a": "b"}}, {"colour": "BLUE"}, {"book": {"name": 1}}):
            with self.assertRaises(importlib.import_module("jsonschema").ValidationError):
                self.check(wrong, item)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[3:]])
