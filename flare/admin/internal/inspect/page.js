// The tabs of the page, each of which draws one or two of the JSON views.

const PERIOD_MS = 2000;

// The page's query has the token, if one is needed.
function urlOf(path, parameters = {}) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(parameters)) query.set(name, value);
  return `${path}?${query}`;
}

async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const read = (view, parameters) => fetchJson(urlOf(`/inspect/${view}`, parameters));

const TRAFFIC_HEADINGS = [">Calls/s", ">Failed", ">Mean", ">p50", ">p99", ">Max"];

function trafficCells({calls_per_s: calls, failed_per_s: failed, mean_s, p50_s, p99_s, max_s}) {
  if (calls === 0) return ["0", "", "", "", "", ""];
  return [count(calls), alarmIf(failed > calls / 100, percent(failed / calls)),
          ...[mean_s, p50_s, p99_s, max_s].map(time)];
}

function methodTable(methods) {
  return table(["Method", ...TRAFFIC_HEADINGS, ">Queued", ">In flight", ">Limit", ">All calls"],
      methods.map(m => [
        node("a", {href: `#methods/${encodeURIComponent(m.name)}`}, m.name),
        ...trafficCells(m.last_minute),
        m.last_minute.calls_per_s ? time(m.last_minute.mean_queue_wait_s) : "",
        m.own ? alarmIf(m.limit !== null && m.in_flight >= m.limit, whole(m.in_flight)) : "",
        m.limit === null ? "" : whole(m.limit), whole(m.calls)]));
}

function drawHistory({name, steps}, length_s) {
  const minutes = Math.ceil(steps.reduce((sum, step) => sum + step.seconds, 0) / 60);
  const seconds = Math.min(Math.max(minutes, 1) * 60, length_s);
  const latency = key => step => step.calls_per_s ? step[key] : null;
  return [heading(name), node("div", {class: "charts"},
      chart(steps, seconds, count,
            {"calls/s": step => step.calls_per_s, "failed/s": step => step.failed_per_s}),
      chart(steps, seconds, time,
            {p50: latency("p50_s"), p99: latency("p99_s"), max: latency("max_s")}))];
}

async function drawMethods(chosen) {
  const [{methods}, history] = await Promise.all(
      [read("methods"), read("history", chosen ? {method: chosen} : {})]);
  const charts = history.methods.flatMap(method => drawHistory(method, history.length_s));
  if (chosen) return [methodTable(methods.filter(method => method.name === chosen)), ...charts];
  return [
    note("The last minute, with the worst method on top. A ",
         node("a", {href: "#profiles"}, "profile"), " shows where its time goes."),
    methodTable(methods.filter(method => method.own)), ...charts,
    heading("Built-in pages and other calls"), methodTable(methods.filter(method => !method.own)),
  ];
}

function drawChannel({uri, problem, balanced, backend_count, backends}) {
  const more = backend_count - backends.length;
  const health = b => [alarmIf(b.ejected, b.ejected ? "ejected" : "in use"), whole(b.attempts),
                       whole(b.errors), b.latency_s ? time(b.latency_s) : "", whole(b.ejections)];
  return [
    heading(uri), problem ? node("p", {class: "alarm"}, problem) : "",
    table(["Backend", ">Connections", ...(balanced ?
              [">State", ">Attempts", ">Errors", ">Latency", ">Ejections"] : [])],
          backends.map(b => [b.address, b.connections, ...(balanced ? health(b) : [])])),
    more ? note(`And ${whole(more)} more.`) : "",
  ];
}

function drawChannels({methods, channels}) {
  return [
    note("The calls that this process has made in the last minute, and its open channels."),
    table(["Method", ...TRAFFIC_HEADINGS, ">All calls"],
          methods.map(m => [m.name, ...trafficCells(m.last_minute), whole(m.calls)])),
    ...channels.flatMap(drawChannel),
  ];
}

function drawProfile(profile) {
  if (profile.total === 0) return [note("Nothing was found. Is the server getting calls?")];
  const format = profile.unit === "bytes" ? size : ns => time(ns / 1e9);
  return [
    heading(profile.headline),
    flameGraph(profile, format),
    note("Callers are above what they call, and the program's own functions are orange. " +
         "Click a box to widen it."),
    heading("Functions: first the program's own, with what they call in libraries"),
    table([">Share", ">Amount", "Function", "Line", "In"], profile.culprits.map(c => [
      percent(c.amount / profile.total), format(c.amount), node(c.own ? "b" : "span", {}, c.function),
      c.place, [c.method, c.state].filter(Boolean).join(", ")])),
  ];
}

// Made once, so that a profile goes on, and stays, while other tabs are shown.
const profiles = (() => {
  const KINDS = {wall: "Where calls wait", profile: "CPU", heap: "Memory that is not freed"};
  const seconds = node("select", {}, ...[2, 10, 30, 120].map(n => node("option", {value: n}, `${n} s`)));
  seconds.value = 10;
  const result = node("div", {}, note("A profile watches the server while it serves its usual calls."));
  const buttons = Object.entries(KINDS).map(([kind, title]) => {
    const button = node("button", {id: kind}, title);
    button.onclick = () => take(kind);
    return button;
  });

  async function take(kind) {
    const url = urlOf(`/debug/pprof/${kind}`, {seconds: seconds.value, format: "json"});
    result.replaceChildren(note(`Watching for ${seconds.value} s…`));
    for (const button of buttons) button.disabled = true;
    try {
      result.replaceChildren(...drawProfile(await fetchJson(url)));
    } catch (error) {
      result.replaceChildren(node("p", {class: "alarm"}, error.message));
    }
    for (const button of buttons) button.disabled = false;
  }

  return [node("div", {class: "controls"}, ...buttons, node("label", {}, "for ", seconds)), result];
})();

// "0-18, 38-56"
function ranges(cpus) {
  const starts = cpus.filter(cpu => !cpus.includes(cpu - 1));
  const ends = cpus.filter(cpu => !cpus.includes(cpu + 1));
  return starts.map((cpu, i) => cpu === ends[i] ? cpu : `${cpu}-${ends[i]}`).join(", ");
}

function drawGroups({groups}) {
  const workers = groups.flatMap((group, i) => group.workers.map(worker => ({...worker, group: i})));
  const list = chosen => table(
      ["Group", "Thread", "State", "Task", "For"],
      chosen.map(w => [w.group, w.thread, alarmIf(w.state === "blocked", w.state), w.task,
                       w.task ? time(w.held_s) : ""]));
  return [
    table(["Group", "NUMA node", "CPUs", "Planned", "Active", "Limit", "Oldest task has waited"],
          groups.map((g, i) => [i, g.node, ranges(g.cpus) || "not bound", g.planned, g.active,
                                g.limit, time(g.oldest_task_s)])),
    heading("Blocking now"), list(workers.filter(worker => worker.state === "blocked")),
    heading("Other workers"), list(workers.filter(worker => worker.state !== "blocked")),
  ];
}

function drawForm({callable_methods: names}) {
  const method = node("select", {}, ...names.map(name => node("option", {}, name)));
  const request = node("textarea", {}, "{}");
  const send = node("button", {}, "Call");
  const reply = node("pre", {id: "reply"});
  send.onclick = async () => {
    const response = await fetch(`/rpc/${method.value}`, {
      method: "POST", headers: {"Content-Type": "application/json"}, body: request.value});
    reply.textContent = `${response.status} ${await response.text()}`;
  };
  return [method, request, send, heading("Reply"), reply];
}

function drawCalls({calls}) {
  return [table(
      [">Ago", "Method", "Peer", ">Queue", ">Handler", "Status", "Trace", "Text"],
      calls.map(c => [time(c.age_s), c.method, c.peer, time(c.queue_wait_s), time(c.handler_s),
                      alarmIf(c.status !== "ok", c.status), node("code", {}, c.trace_id), c.text]))];
}

function drawConnections({connections}) {
  return [table(["Peer", ">Group", ">Calls in flight", ">Unsent bytes"],
                connections.map(c => [c.peer, c.group, c.calls, c.unsent_bytes]))];
}

function drawFibers({fibers}) {
  return fibers.flatMap(
      f => [heading(`${f.count} × ${f.task}, ${f.state}`), node("pre", {}, f.stack.join("\n"))]);
}

function drawFlags({flags}) {
  return [table(["Flag", "Value", "Meaning"], flags.sort((a, b) => b.set - a.set)
      .map(f => [f.name, node(f.set ? "b" : "span", {}, f.value), f.help]))];
}

const ofView = (view, draw) => async () => draw(await read(view));

// A tab that is not live is drawn when it is chosen. `draw` gets what follows a "/" in the hash.
const TABS = {
  methods: {title: "Methods", live: true, draw: drawMethods},
  profiles: {title: "Profiles", draw: () => profiles},
  calls: {title: "Slow and failed calls", live: true, draw: ofView("calls", drawCalls)},
  channels: {title: "Channels", live: true, draw: ofView("channels", drawChannels)},
  groups: {title: "Workers", live: true, draw: ofView("groups", drawGroups)},
  connections: {title: "Connections", live: true, draw: ofView("connections", drawConnections)},
  fibers: {title: "Fibers", draw: ofView("fibers", drawFibers)},
  flags: {title: "Flags", draw: ofView("flags", drawFlags)},
  server: {title: "Call a method", draw: ofView("server", drawForm)},
};

let drawnHash = null;

async function draw() {
  const hash = location.hash;
  const server = await read("server");
  document.title = document.getElementById("name").textContent = server.name;
  document.getElementById("summary").textContent =
      `pid ${server.pid} · ${server.ready ? "ready" : "not ready"} · ` +
      `${server.connections} connections · ${server.calls_in_flight} calls in flight · ` +
      `${size(server.resident_bytes)} of memory`;

  const shown = Object.keys(TABS).filter(name => name !== "server" || server.callable_methods[0]);
  const [wanted, detail = ""] = hash.slice(1).split("/");
  const here = shown.includes(wanted) ? wanted : "methods";
  // Drawing anew would drop what the reader has selected, such as a trace's id.
  if (hash === drawnHash && (!TABS[here].live || !getSelection().isCollapsed)) return;
  const content = await TABS[here].draw(decodeURIComponent(detail));
  if (hash !== location.hash) return;
  drawnHash = hash;
  document.getElementById("tabs").replaceChildren(
      ...shown.map(name => node("a", {href: `#${name}`, class: name === here ? "here" : ""},
                                TABS[name].title)),
      here === "profiles" ? node("a", {id: "raw", href: urlOf("/debug/pprof/")}, "pprof")
                          : node("a", {id: "raw", href: urlOf(`/inspect/${here}`)}, "JSON"));
  document.getElementById("view").replaceChildren(...content);
}

function refresh() {
  return draw().catch(error => document.getElementById("summary").replaceChildren(
      alarmIf(true, `No answer: ${error.message}`)));
}

async function keepRefreshing() {
  await refresh();
  setTimeout(keepRefreshing, PERIOD_MS);
}

addEventListener("hashchange", refresh);
keepRefreshing();
