// What the page is built from. Text enters it only as text nodes and attributes, never as markup.
"use strict";

const SVG = "http://www.w3.org/2000/svg";

function node(tag, attributes, ...children) {
  const drawn = ["svg", "line", "path", "text"].includes(tag);
  const element = drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A heading that begins with ">" has its column set to the right.
function table(headings, rows) {
  if (rows.length === 0) return note("None.");
  const row = (tag, cells) => node("tr", {}, ...cells.map(
      (cell, i) => node(tag, {class: headings[i].startsWith(">") ? "number" : ""}, cell)));
  return node("table", {}, row("th", headings.map(text => text.replace(/^>/, ""))),
              ...rows.map(cells => row("td", cells)));
}

const heading = text => node("h2", {}, text);
const note = (...parts) => node("p", {class: "dim"}, ...parts);
const alarmIf = (bad, text) => node("span", {class: bad ? "alarm" : ""}, text);

const whole = value => value.toLocaleString("en");
const count = value => value.toLocaleString("en", {maximumSignificantDigits: 3});
const percent = share => `${count(100 * share)}%`;

function time(seconds) {
  if (seconds === 0) return "0";
  if (seconds >= 0.9995) return `${count(seconds)} s`;
  return seconds >= 0.9995e-3 ? `${count(seconds * 1e3)} ms` : `${count(seconds * 1e6)} µs`;
}

function size(bytes) {
  return bytes >= 2 ** 20 ? `${count(bytes / 2 ** 20)} MiB` : `${count(bytes / 2 ** 10)} KiB`;
}
