// Draws the JSON views. Text enters the page only as text nodes, never as markup.
"use strict";

const PERIOD_MS = 1000;
const HISTORY = 60;  // Readings.
const SVG = "http://www.w3.org/2000/svg";

function node(tag, attributes, ...children) {
  const drawn = ["svg", "line", "polyline", "text"].includes(tag);
  const element = drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function table(headings, rows) {
  if (rows.length === 0) return node("p", {class: "dim"}, "None.");
  const row = (tag, cells) => node("tr", {}, ...cells.map(cell => node(tag, {}, cell)));
  return node("table", {}, row("th", headings), ...rows.map(cells => row("td", cells)));
}

const heading = text => node("h2", {}, text);
const alarmIf = (bad, text) => node("span", {class: bad ? "alarm" : ""}, text);
const count = value => Number(value.toPrecision(3)).toLocaleString("en");

function time(seconds) {
  if (seconds >= 1) return `${count(seconds)} s`;
  return seconds >= 1e-3 ? `${count(seconds * 1e3)} ms` : `${count(seconds * 1e6)} µs`;
}

// Two series, the newest value last.
function chart(format, series) {
  const [width, height, left, top] = [560, 130, 70, 22];
  const most = Math.max(...Object.values(series).flat()) * 1.1 || 1;
  const y = value => top + (height - top - 8) * (1 - value / most);
  const svg = node("svg", {viewBox: `0 0 ${width} ${height}`});
  for (const level of [0, most / 2, most]) {
    svg.append(node("line", {x1: left, x2: width, y1: y(level), y2: y(level)}),
               node("text", {x: left - 6, y: y(level) + 4, "text-anchor": "end"}, format(level)));
  }
  Object.entries(series).forEach(([name, values], i) => {
    const x = at => width - (width - left) * (values.length - 1 - at) / (HISTORY - 1);
    const points = values.map((value, at) => `${x(at)},${y(value)}`).join(" ");
    const style = i === 0 ? "first" : "second";
    svg.append(node("polyline", {class: style, points}),
               node("text", {class: style, x: left + 170 * i, y: 12},
                    `${name}: ${format(values.at(-1) ?? 0)}`));
  });
  return svg;
}

// Interpolates within the bucket, as Prometheus does.
function percentile(counts, bounds, share) {
  let rank = share * counts.reduce((a, b) => a + b, 0);
  if (rank === 0) return 0;
  for (let i = 0; i < bounds.length; rank -= counts[i++]) {
    const low = bounds[i - 1] ?? 0;
    if (rank <= counts[i]) return low + (bounds[i] - low) * rank / counts[i];
  }
  return bounds.at(-1);
}

const readings = [];

// What happened to a method between each reading and the next.
function intervalsOf(name) {
  const none = {calls: 0, failed: 0, latency_counts: []};
  const totals = reading => reading.methods.find(method => method.name === name) ?? none;
  return readings.slice(1).map((reading, i) => {
    const [before, after] = [totals(readings[i]), totals(reading)];
    const seconds = reading.clock_s - readings[i].clock_s;
    const counts = after.latency_counts.map((n, at) => n - (before.latency_counts[at] ?? 0));
    return {
      calls: (after.calls - before.calls) / seconds,
      failed: (after.failed - before.failed) / seconds,
      p50: percentile(counts, reading.latency_bounds_s, 0.5),
      p99: percentile(counts, reading.latency_bounds_s, 0.99),
    };
  });
}

function drawMethod(method) {
  const intervals = intervalsOf(method.name);
  const mean = total => time(total / method.calls || 0);
  const over = key => intervals.map(interval => interval[key]);
  return [
    heading(method.name),
    node("div", {class: "dim"},
         `${method.calls.toLocaleString("en")} calls, ${method.failed.toLocaleString("en")} failed; ` +
         `on average ${mean(method.queue_wait_s)} in the queue and ` +
         `${mean(method.handler_s)} in the handler; ${method.in_flight} in flight`,
         method.limit === null ? "" :
             alarmIf(method.in_flight >= method.limit, `, of at most ${method.limit}`)),
    node("div", {class: "charts"},
         chart(count, {"calls/s": over("calls"), "failed/s": over("failed")}),
         chart(time, {p50: over("p50"), p99: over("p99")})),
  ];
}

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

// A tab that is not live is drawn when it is chosen.
const TABS = {
  methods: {title: "Methods", live: true, draw: ({methods}) => methods
      .filter(method => !method.name.includes("/inspect")).flatMap(drawMethod)},
  groups: {title: "Workers", live: true, draw: drawGroups},
  connections: {title: "Connections", live: true, draw: ({connections}) => [table(
      ["Peer", "Group", "Calls in flight", "Unsent bytes"],
      connections.map(c => [c.peer, c.group, c.calls, c.unsent_bytes]))]},
  calls: {title: "Slow and failed calls", live: true, draw: ({calls}) => [table(
      ["Ago", "Method", "Peer", "Queue", "Handler", "Status", "Text"],
      calls.map(c => [time(c.age_s), c.method, c.peer, time(c.queue_wait_s), time(c.handler_s),
                      alarmIf(c.status !== "ok", c.status), c.text]))]},
  fibers: {title: "Fibers", draw: ({fibers}) => fibers.flatMap(f => [
      heading(`${f.count} × ${f.task}, ${f.state}`), node("pre", {}, f.stack.join("\n"))])},
  flags: {title: "Flags", draw: ({flags}) => [table(
      ["Flag", "Value", "Meaning"],
      flags.sort((a, b) => b.set - a.set)
          .map(f => [f.name, node(f.set ? "b" : "span", {}, f.value), f.help]))]},
  server: {title: "Call a method", draw: drawForm},
};

// The page's query has the token, if one is needed.
const pathOf = view => `/inspect/${view}${location.search}`;
const read = async view => (await fetch(pathOf(view))).json();

async function refresh(chosen) {
  const server = await read("server");
  const shown = Object.keys(TABS).filter(name => name !== "server" || server.callable_methods[0]);
  const here = shown.find(name => location.hash === `#${name}`) ?? "methods";
  if (!chosen || readings.length === 0) readings.push(await read("methods"));
  if (readings.length > HISTORY + 1) readings.shift();

  document.title = document.getElementById("name").textContent = server.name;
  document.getElementById("summary").textContent =
      `pid ${server.pid} · ${server.ready ? "ready" : "not ready"} · ` +
      `${server.connections} connections · ${server.calls_in_flight} calls in flight`;
  if (chosen) {
    document.getElementById("tabs").replaceChildren(
        ...shown.map(name => node("a", {href: `#${name}`, class: name === here ? "here" : ""},
                                  TABS[name].title)),
        node("a", {id: "json", href: pathOf(here)}, "JSON"));
  }
  if (chosen || TABS[here].live) {
    const view = here === "methods" ? readings.at(-1) : await read(here);
    document.getElementById("view").replaceChildren(...TABS[here].draw(view));
  }
}

async function keepRefreshing(first) {
  try {
    await refresh(first);
  } catch (error) {
    document.getElementById("summary").replaceChildren(alarmIf(true, `No answer: ${error.message}`));
  }
  setTimeout(keepRefreshing, PERIOD_MS, false);
}

addEventListener("hashchange", () => refresh(true));
keepRefreshing(true);
