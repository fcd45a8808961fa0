"""example/orders on real stores, by curl and grpcio. Usage: orders_test.py PROGRAMS SUITE"""

import importlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPOSITORY / "tools/bench"))
from harness import load, postgres, redis  # noqa: E402
from harness.orders import EXAMPLE, TOKENS, Shop, open_shop  # noqa: E402

# These are installed for the distribution's Python alone, and have no annotations.
grpc: Any = importlib.import_module("grpc")
descriptor_pb2: Any = importlib.import_module("google.protobuf.descriptor_pb2")
message_factory: Any = importlib.import_module("google.protobuf.message_factory")

PROGRAMS = Path(sys.argv[1])
PATIENCE_S = 60


def curl(*arguments: str) -> tuple[int, Any]:
    """The HTTP status, and the body's JSON: a list, if it is a stream."""
    command = ["curl", "-s", "--noproxy", "*", "-w", "\n%{http_code} %{content_type}", *arguments]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE_S)
    body, _, last = output.rpartition("\n")
    if "ndjson" in last:
        return int(last[:3]), [json.loads(line)["result"] for line in body.splitlines()]
    return int(last[:3]), json.loads(body) if "json" in last else body


def wait_until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Calls(unittest.TestCase):
    """Each test has a customer of its own, and products that no other one orders."""

    shop: Shop

    @classmethod
    def setUpClass(cls) -> None:
        cls.shop = cls.enterClassContext(open_shop(PROGRAMS))

    def setUp(self) -> None:
        self.token = self.id()
        redis.ask(self.shop.redis, "SET", f"session:{self.token}", self.id())

    def call(self, method: str, path: str, *more: str, token: str = "") -> tuple[int, Any]:
        url = f"127.0.0.1:{self.shop.service.port}{path}"
        return curl("--oauth2-bearer", token or self.token, "-X", method, url, *more)

    def create(self, name: str, goods: dict[str, int], *more: str, token: str = "") -> Any:
        lines = [{"sku": sku, "quantity": n, "unitCents": 1} for sku, n in goods.items()]
        body = json.dumps({"lines": lines})
        return self.call("PUT", f"/v1/orders/{name}", "--json", body, *more, token=token)

    def sql(self, text: str) -> str:
        return postgres.ask(self.shop.postgres_uri, text)

    def sold(self, sku: str) -> int:
        return int(self.sql(f"SELECT 1000000000 - available FROM stock WHERE sku = '{sku}'"))

    def test_repeats_at_the_same_time_order_once_and_cancel_once(self) -> None:
        goods = [{"tea-1": 2, "tea-2": 1}, {"tea-2": 1, "tea-1": 2}] * 3
        with ThreadPoolExecutor(len(goods)) as pool:
            replies = list(pool.map(lambda some: self.create("a", some), goods))
            self.assertEqual(replies, [(200, replies[0][1])] * len(goods))
            self.assertEqual((replies[0][1]["totalCents"], self.sold("tea-1")), ("1204", 2))
            self.assertEqual(self.create("a", {"tea-1": 3})[0], 409)
            replies = list(pool.map(lambda _: self.call("POST", "/v1/orders/a:cancel"), goods))
        self.assertTrue(all(order["cancelled"] for _, order in replies))
        self.assertTrue(self.create("a", goods[0])[1]["cancelled"])
        self.assertEqual(self.sold("tea-1"), 0)

    def test_a_commit_that_outlives_its_call_is_found_by_the_repeat(self) -> None:
        self.sql("""
            CREATE SEQUENCE commits;
            CREATE FUNCTION outlive() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              IF nextval('commits') = 1 THEN PERFORM pg_sleep(60); END IF; RETURN NULL;
              EXCEPTION WHEN query_canceled THEN RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER outlive AFTER INSERT ON orders INITIALLY DEFERRED
              FOR EACH ROW WHEN (NEW.id = 'late') EXECUTE FUNCTION outlive()""")

        # On a busy machine, a cancellation may come before or after the sleep, and roll back.
        def times_out_and_commits() -> bool:
            self.sql("ALTER SEQUENCE commits RESTART")
            self.assertEqual(self.create("late", {"tea-3": 1}, "-H", "Rpc-Timeout: 500")[0], 504)
            self.sql("BEGIN; LOCK orders; COMMIT")  # Waits for that transaction's end.
            return self.sold("tea-3") == 1

        wait_until(times_out_and_commits)
        self.assertEqual((self.create("late", {"tea-3": 1})[0], self.sold("tea-3")), (200, 1))

    def test_an_order_that_fails_takes_nothing_and_says_why(self) -> None:
        self.sql("UPDATE stock SET available = 1 WHERE sku = 'tea-5'")
        status, failure = self.create("a", {"tea-4": 1, "tea-5": 2})
        detail = {"@type": "type.googleapis.com/orders.OutOfStock", "sku": "tea-5"}
        self.assertEqual((status, failure["details"]), (400, [{**detail, "available": "1"}]))
        self.assertEqual(self.create("a", {"tea-4": 1, "gin": 1})[1]["details"][0]["sku"], "gin")
        bad: list[dict[str, int]] = [{}, {"tea-4": -1}, {"tea 4": 1}]
        self.assertEqual([self.create("a", goods)[0] for goods in bad], [400] * len(bad))
        self.assertEqual((self.call("GET", "/v1/orders/a")[0], self.sold("tea-4")), (404, 0))

    def test_a_customer_sees_only_their_own(self) -> None:
        mine = self.create("a", {"tea-6": 1})
        self.assertEqual(self.call("GET", "/v1/orders/a"), mine)  # Now it is cached.
        bob = TOKENS["bob"]
        self.assertEqual(self.call("GET", "/v1/orders/a", token=bob)[0], 404)
        self.assertEqual(self.call("POST", "/v1/orders/a:cancel", token=bob)[0], 404)
        his = self.create("a", {"tea-6": 2}, token=bob)[1]
        self.assertEqual(self.call("GET", "/v1/orders:export", token=bob), (200, [his]))
        self.assertEqual(self.call("GET", "/v1/orders/a"), mine)
        self.assertEqual(self.call("GET", "/v1/orders/a", token="a-guess")[0], 401)
        self.assertEqual(curl(f"127.0.0.1:{self.shop.service.port}/v1/orders:export")[0], 401)
        self.assertEqual(self.call("GET", "/metrics")[0], 404)

    def test_a_read_during_a_cancellation_leaves_nothing_stale(self) -> None:
        placed = self.create("a", {"tea-7": 1})
        self.assertEqual(self.call("GET", "/v1/orders/a"), placed)
        self.sql("""
            CREATE TABLE gate ();
            CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP;
              RETURN NEW; END $$;
            CREATE TRIGGER wait BEFORE UPDATE ON stock
              FOR EACH ROW WHEN (NEW.sku = 'tea-7') EXECUTE FUNCTION wait()""")
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        with ThreadPoolExecutor(1) as pool:
            cancelling = pool.submit(self.call, "POST", "/v1/orders/a:cancel")
            wait_until(lambda: self.sql(waiting) == "1")
            self.assertEqual(self.call("GET", "/v1/orders/a"), placed)
            self.sql("INSERT INTO gate DEFAULT VALUES")
            self.assertEqual(cancelling.result()[0], 200)
        self.assertTrue(self.call("GET", "/v1/orders/a")[1]["cancelled"])

    def test_a_store_that_fails_is_not_the_customers_business(self) -> None:
        placed = self.create("a", {"tea-8": 1})
        self.call("GET", "/v1/orders/a")
        self.sql("ALTER TABLE orders RENAME TO gone")
        self.addCleanup(self.sql, "ALTER TABLE gone RENAME TO orders")
        self.assertEqual(self.call("GET", "/v1/orders/a"), placed)  # From the cache.
        replies = [self.call("GET", "/v1/orders/b"), self.call("GET", "/v1/orders:export")]
        redis.ask(self.shop.redis, "ACL", "SETUSER", "default", "-get")
        self.addCleanup(redis.ask, self.shop.redis, "ACL", "SETUSER", "default", "+get")
        for status, failure in [*replies, self.call("GET", "/v1/orders/a")]:
            self.assertEqual(status, 500)
            self.assertNotRegex(failure["message"], "(?i)postgres|redis")
        self.assertIn("A call failed", self.shop.log.read_text())

    def test_grpcio_orders_reads_details_and_resumes_an_export(self) -> None:
        flags = [f"-I{EXAMPLE}", f"-I{REPOSITORY}/flare/imports", "--include_imports"]
        flags += [f"-I{REPOSITORY}/tests/interop/grpc", "rich_status.proto", "orders.proto"]
        output = subprocess.check_output(["protoc", "-o/dev/stdout", *flags])
        files = descriptor_pb2.FileDescriptorSet.FromString(output).file
        types = {name.split(".")[-1]: t for name, t in message_factory.GetMessages(files).items()}
        address = f"127.0.0.1:{self.shop.service.port}"
        channel = self.enterContext(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))

        def call(kind: str, name: str, **fields: Any) -> Any:
            method = getattr(channel, kind)(
                f"/orders.Orders/{name}", None, types["Order"].FromString
            )
            request = types[f"{name}Request"](**fields).SerializeToString()
            return method(request, PATIENCE_S, [("authorization", f"Bearer {self.token}")])

        order = call("unary_unary", "CreateOrder", id="a", lines=[{"sku": "kettle", "quantity": 1}])
        self.assertEqual(order.total_cents, 2500)
        with self.assertRaises(grpc.RpcError) as raised:
            call("unary_unary", "CreateOrder", id="b", lines=[{"sku": "kettle", "quantity": 3}])
        failure = raised.exception
        self.assertEqual(failure.code(), grpc.StatusCode.FAILED_PRECONDITION)
        status = dict(failure.trailing_metadata())["grpc-status-details-bin"]
        self.assertIn(types["OutOfStock"](sku="kettle", available=2).SerializeToString(), status)

        ids = [f"b{n:03}" for n in range(450)]  # More than two pages.
        rows = (
            f"('{self.id()}', '{i}', '\\x{types['Order'](id=i).SerializeToString().hex()}')"
            for i in ids
        )
        self.sql(f"INSERT INTO orders VALUES {','.join(rows)}")
        self.assertEqual([o.id for o in call("unary_stream", "ExportOrders")], ["a", *ids])
        rest = call("unary_stream", "ExportOrders", after="b099")
        self.assertEqual([o.id for o in rest], ids[100:])


class Press(unittest.TestCase):
    def test_the_manuals_mix_succeeds_directly_and_through_nginx(self) -> None:
        shop = self.enterContext(open_shop(PROGRAMS))
        mix = f"--flagfile={EXAMPLE / 'load.flags'} --timeout={1000 * PATIENCE_S} --warmup_s=0"
        for server in (shop.service, shop.proxy):
            with self.subTest(port=server.port):
                result = load.run_press(
                    PROGRAMS,
                    f"{mix} --server_addr=grpc://127.0.0.1:{server.port} --seed={server.port} "
                    "--rate=200 --duration_s=2 --max_pending=2 --limits=errors<=0",
                )
                methods = {m["name"].rpartition(".")[2]: m for m in result["methods"]}
                self.assertEqual(list(methods), ["CreateOrder", "GetOrder", "ExportOrders"])
                self.assertEqual(sum(method["ok"] for method in methods.values()), 400)
                self.assertIn("first_us", methods["ExportOrders"]["streams"])
        kinds = "SELECT count(DISTINCT placed) FROM orders WHERE id LIKE 'a-%'"
        self.assertGreater(int(postgres.ask(shop.postgres_uri, kinds)), 80)  # 160 on average.


class Demo(unittest.TestCase):
    def test_its_calls_do_what_it_says_and_it_leaves_nothing_behind(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # PostgreSQL may run as another user.
        command = [sys.executable, "-B", str(EXAMPLE / "demo.py"), str(PROGRAMS)]
        settings = {**os.environ, "PYTHONPATH": sys.path[0], "TMPDIR": str(folder)}
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as demo:
            try:
                assert demo.stdout
                replies = []
                while not (line := next(demo.stdout)).startswith("The status page"):
                    if line.startswith("curl "):
                        replies.append(curl(*shlex.split(line)[1:]))
                self.assertEqual([status for status, _ in replies], [200, 400, 200, 404, 200, 200])
                self.assertEqual(replies[-1][1], [{**replies[0][1], "cancelled": True}])
                self.assertEqual(curl(line.split()[-1])[0], 200)
                children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
            finally:
                demo.terminate()
        self.assertEqual((demo.returncode, len(children)), (0, 5))
        self.assertEqual([pid for pid in children if Path(f"/proc/{pid}").exists()], [])
        self.assertEqual(list(folder.iterdir()), [])


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
