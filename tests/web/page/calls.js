// What stock_clients_test.py has the browser do. Each export takes the server's URL.
import { createFileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";

const descriptors = new Uint8Array(await (await fetch("shop.binpb")).arrayBuffer());
const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, descriptors));

function clientOf(baseUrl, { web, binary, cookies }) {
  const transport = (web ? createGrpcWebTransport : createConnectTransport)({
    baseUrl,
    useBinaryFormat: binary,
    useHttpGet: true,
    fetch: (input, init) => fetch(input, { ...init, credentials: cookies ? "include" : "omit" }),
  });
  return createClient(registry.getService("flare.web.Shop"), transport);
}

// What the call returns, or how it fails, and the metadata that the page could read.
async function observe(call) {
  const seen = {};
  const note = (fields) => {
    for (const name of ["x-tag", "x-tag-bin"]) if (fields.has(name)) seen[name] = fields.get(name);
  };
  const headers = { "x-tag": "blue", "x-tag-bin": "AP8" };
  try {
    seen.result = await call({ headers, onHeader: note, onTrailer: note }, seen);
  } catch (thrown) {
    const error = ConnectError.from(thrown);
    const details = error.findDetails(registry).map((item) => item.itemName);
    seen.error = [Code[error.code], error.rawMessage, details];
    note(error.metadata);
  }
  return seen;
}

export async function callEverything(url, mode) {
  const shop = clientOf(url, mode);
  const list = (item) => async (options, seen) => {
    seen.counts = [];
    for await (const { count } of shop.list(item, options)) seen.counts.push(count);
    return "end";
  };
  return {
    buy: await observe(async (options) => (await shop.buy({ itemName: "thé" }, options)).itemName),
    look: await observe(async (options) => (await shop.look({ itemName: "a+b" }, options)).itemName),
    missing: await observe((options) => shop.buy({ itemName: "missing" }, options)),
    list: await observe(list({ count: 3 })),
    broken: await observe(list({ itemName: "missing", count: 2 })),
    timeout: (await shop.buy({ itemName: "timeout" }, { timeoutMs: 90000 })).count,
    // This stream never ends, so its message shows that nothing holds messages back.
    early: await (async () => {
      const abort = new AbortController();
      for await (const item of shop.list({ itemName: "wait", count: 1 }, { signal: abort.signal })) {
        abort.abort();
        return item.count;
      }
    })().catch((error) => String(error)),
  };
}

export async function buy(url, mode) {
  return (await observe((options) => clientOf(url, mode).buy({}, options))).error?.[0] ?? "served";
}

// The data of each event, until the server has seen the browser reconnect.
export function listen(url) {
  const source = new EventSource(url + "/events", { withCredentials: true });
  const heard = [];
  return new Promise((resolve) => {
    source.onmessage = (event) => heard.push(event.data);
    source.addEventListener("resumed", (event) => resolve([...heard, event.data]));
    source.onerror = () => source.readyState === EventSource.CLOSED && resolve("refused");
  }).finally(() => source.close());
}

function submitForm(action, enctype) {
  const frame = document.body.appendChild(document.createElement("iframe"));
  frame.contentDocument.body.innerHTML = `<form method=post><input name='{"a":"' value='"}'></form>`;
  return new Promise((resolve) => {
    frame.onload = resolve;
    Object.assign(frame.contentDocument.forms[0], { action, enctype }).submit();
  });
}

// Each has been answered when this returns.
export async function sendSimpleRequests(url) {
  const get = "?encoding=json&message={}";
  for (const path of ["/flare.web.Shop/Buy", "/rpc/flare.web.Shop.Buy", "/form"]) {
    for (const type of ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"]) {
      await submitForm(url + path, type);
    }
    const headers = { "content-type": "application/json" }; // Which no-cors leaves out.
    for (const body of [undefined, "{}", new Blob(["{}"])]) {
      await fetch(url + path, { method: "POST", mode: "no-cors", headers, body }).catch(() => {});
    }
    await fetch(url + path + get, { mode: "no-cors" }).catch(() => {});
  }
  await fetch(url + "/flare.web.Shop/Look" + get).catch(() => {});
  return "sent";
}
