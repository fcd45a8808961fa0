"""The second half of ./run. Its argument is the folder of the programs."""

import signal
import sys
from pathlib import Path

from harness.orders import EXAMPLE, TOKENS, open_shop

GUIDE = """
The order service is at {at}. Try these in another terminal.

# Place an order. Do it again, and you still have one.
curl {ann} -X PUT {at}/v1/orders/first --json '{{"lines": [{kettles}, {tea}]}}'
# Only one kettle is left.
curl {ann} -X PUT {at}/v1/orders/second --json '{{"lines": [{kettles}]}}'
# Ann can read her order, and Bob cannot.
curl {ann} {at}/v1/orders/first
curl {bob} {at}/v1/orders/first
# Cancel it, and export all her orders.
curl {ann} -X POST {at}/v1/orders/first:cancel
curl {ann} {at}/v1/orders:export
# Find its capacity. For that through nginx, use grpc://127.0.0.1:{proxy_port} instead.
{press} --flagfile={load} \\
    --server_addr=grpc://{at} --server_metrics=http://127.0.0.1:{admin_port} \\
    --search --arrivals=poisson --limits='p99<=50ms,GetOrder:p99<=20ms'

The log is {log}
The status page is http://127.0.0.1:{admin_port}/inspect
Ctrl-C stops everything, and removes the data."""


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit(0))
    with open_shop(Path(sys.argv[1])) as shop:
        guide = GUIDE.format(
            at=f"127.0.0.1:{shop.service.port}",
            admin_port=shop.admin_port,
            proxy_port=shop.proxy.port,
            press=Path(sys.argv[1], "press"),
            load=EXAMPLE / "load.flags",
            log=shop.log,
            kettles='{"sku": "kettle", "quantity": 2}',
            tea='{"sku": "tea-7", "quantity": 1}',
            **{name: f"--oauth2-bearer {token}" for name, token in TOKENS.items()},
        )
        print(guide, flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
