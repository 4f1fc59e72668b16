// The report's data, and how its numbers and names become text. Names are the user's: they reach
// the page through `element`, and plotly through `chartText`, and in no other way.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function unitFor(bytes) {
  const power = bytes < 1024 ? 0 : Math.floor(Math.log2(bytes) / 10);
  return { name: UNITS[power], bytes: 1024 ** power };
}

// As in the text report. The unit is chosen after rounding, so nothing is "1024.0 KiB".
function size(bytes) {
  if (Math.abs(bytes) < 1024) return `${bytes} B`;
  const unit = unitFor(Math.abs(bytes) * (1024 / 1023.95));
  const value = bytes / unit.bytes;
  const isFiner = unit.name === "GiB" && Math.abs(value) < 99.995;
  return `${value.toFixed(!isFiner ? 1 : Math.abs(value) < 9.9995 ? 3 : 2)} ${unit.name}`;
}

const count = (number) => number.toLocaleString("en");

function percent(part, whole) {
  const share = Math.round(100 * part / (whole || 1));
  return share === 0 && part > 0 ? "<1%" : share === 100 && part < whole ? ">99%" : `${share}%`;
}

const TIME_UNITS = [
  { name: "h", ns: 3600e9, from: 5 * 3600e9 }, { name: "min", ns: 60e9, from: 600e9 },
  { name: "s", ns: 1e9, from: 1e9 }, { name: "ms", ns: 1e6, from: 0 },
];
const timeUnitFor = (ns) => TIME_UNITS.find((unit) => ns >= unit.from);

function duration(ns) {
  const unit = timeUnitFor(ns);
  return `${Number((ns / unit.ns).toPrecision(3))} ${unit.name}`;
}

// Control characters, and those that reorder the text around them, are shown as escapes.
function visible(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, escape);
}

// Every backward node of PyTorch's begins with this, which would be all that a label has room for.
const brief = (text) => text.replace(/autograd::engine::evaluate_function: (?=.)/g, "");

function shorten(text, length) {
  const letters = Array.from(text);
  if (letters.length <= length) return text;
  const head = Math.floor(length / 3);
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - length).join("")}`;
}

// plotly reads tags, entities, %{templates} and $TeX$ in any text.
function chartText(text, length = 48) {
  const entity = (character) => `&#${character.charCodeAt(0)};`;
  return shorten(visible(brief(text)), length).replace(/[&<>%$]/g, entity);
}

function element(tag, text = "", className = "") {
  const textContent = visible(brief(text));
  return Object.assign(document.createElement(tag), { textContent, className });
}

const paragraphs = (texts) => texts.filter(Boolean).map((text) => element("p", text));

// A library's line without its folders: "modeling_gpt2.py:204".
const fileAndLine = (line) => line?.split("/").at(-1);

// The engine's scope and the node inside it have one name once they are brief.
function opPath(names) {
  const path = names.map(brief).filter((name, at, all) => name !== all[at - 1]);
  if (path.length > 4) path.splice(2, path.length - 3, "…");
  return path.join(" › ") || "(no op)";
}
