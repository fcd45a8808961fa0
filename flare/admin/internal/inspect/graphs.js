// Charts over time, and flame graphs.

// From zero to `most` or above, in at most four steps of 1, 2 or 5 times a power of ten.
function roundLevels(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map(factor => factor * power).find(step => 4 * step >= most);
  return Array.from({length: Math.ceil(most / step) + 1}, (_, i) => i * step);
}

// `series` has a function for each line, which gives a step's value, or null for a gap.
function chart(steps, seconds, format, series) {
  const [width, height, left, right, top, bottom] = [560, 150, 56, 14, 26, 20];
  const values = Object.values(series).map(valueOf => steps.map(valueOf));
  const levels = roundLevels(Math.max(0, ...values.flat()) || 1);
  const x = ago => width - right - (width - left - right) * Math.min(ago / seconds, 1);
  const y = value => top + (height - top - bottom) * (1 - value / levels.at(-1));
  const svg = node("svg", {viewBox: `0 0 ${width} ${height}`});
  for (const level of levels) {
    svg.append(node("line", {x1: left, x2: x(0), y1: y(level), y2: y(level)}),
               node("text", {class: "level", x: left - 6, y: y(level) + 4}, format(level)));
  }
  const tick = seconds > 60 ? 60 : 15;
  for (let ago = 0; ago <= seconds; ago += tick) {
    const label = ago === 0 ? "now" : tick === 60 ? `−${ago / 60} min` : `−${ago} s`;
    svg.append(node("text", {class: "moment", x: x(ago), y: height - 4}, label));
  }
  [...Object.keys(series).entries()].reverse().forEach(([i, name]) => {  // The first on top.
    let ago = steps.reduce((sum, step) => sum + step.seconds, 0);
    const d = values[i].map((value, at) => {
      ago -= steps[at].seconds;
      const joined = at > 0 && values[i][at - 1] !== null;
      return value === null ? "" : `${joined ? "L" : "M"}${x(ago)},${y(value)}h0`;
    }).join("");
    const latest = values[i].at(-1) ?? null;
    svg.append(node("path", {class: `series${i}`, d}),
               node("text", {class: `series${i}`, x: left + 150 * i, y: 12},
                    latest === null ? name : `${name}: ${format(latest)}`));
  });
  return svg;
}

function treeOf({boxes, stacks, total}) {
  const root = {name: "all", kind: "group", amount: total, children: new Map()};
  for (const stack of stacks) {
    let parent = root;
    for (const box of stack.boxes) {
      if (!parent.children.has(box)) {
        parent.children.set(box, {...boxes[box], amount: 0, parent, children: new Map()});
      }
      parent = parent.children.get(box);
      parent.amount += stack.amount;
    }
  }
  return root;
}

// Callers are above what they call, the heaviest on the left. A click widens a box to fill it.
function flameGraph(profile, format) {
  const ROW_PX = 19;
  const MIN_WIDTH = 0.002;  // Of the whole.
  const graph = node("div", {class: "flames"});

  function draw(focus) {
    const boxes = [];
    let rows = 0;
    const add = (item, row, left, width) => {
      const title = `${item.name}\n${format(item.amount)}, ${percent(item.amount / profile.total)}`;
      const box = node("div", {class: item.kind, title}, item.name);
      Object.assign(box.style,
                    {top: `${row * ROW_PX}px`, left: `${100 * left}%`, width: `${100 * width}%`});
      box.onclick = () => draw(item);
      boxes.push(box);
      rows = Math.max(rows, row + 1);
    };
    const addTree = (item, row, left) => {
      const width = item.amount / focus.amount;
      if (width < MIN_WIDTH) return;
      add(item, row, left, width);
      for (const child of [...item.children.values()].sort((a, b) => b.amount - a.amount)) {
        addTree(child, row + 1, left);
        left += child.amount / focus.amount;
      }
    };
    const callers = [];
    for (let item = focus.parent; item; item = item.parent) callers.unshift(item);
    callers.forEach((item, row) => add(item, row, 0, 1));
    addTree(focus, callers.length, 0);
    graph.style.height = `${rows * ROW_PX}px`;
    graph.replaceChildren(...boxes);
  }

  draw(treeOf(profile));
  return graph;
}
