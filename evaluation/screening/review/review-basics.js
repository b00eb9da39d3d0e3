// What the review page's scripts share. Users' text reaches the page only through textContent, so it stays text.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

const COLOURS = ["#ff7a6b", "#62b0ff", "#f2c94c", "#6fd6a0", "#c792ff", "#ff9fd0", "#5fd8e0", "#c9b08a"];
const colour = (name) => COLOURS[data.classes.indexOf(name) % COLOURS.length];
const frameOf = (finding, number) => finding.frames.find((frame) => frame.number === number);
const bestFrame = (finding) => frameOf(finding, finding.peak);
const holds = (span, number) => span.first <= number && number <= span.last;
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

function element(name, text = "", className = "") {
  return Object.assign(document.createElement(name), { textContent: text, className });
}

function when({ number, seconds }) {
  if (seconds === null) return `frame ${number}`;
  const tenths = Math.round(seconds * 10);
  const minutes = String(Math.floor(tenths / 600) % 60).padStart(2, "0");
  return `${Math.floor(tenths / 36000)}:${minutes}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// An element that has nothing to say takes no room.
function tell(id, text) {
  $(id).textContent = text || "";
  $(id).hidden = !text;
}

function saveTable(name, header, rows) {
  // As in all our tables, an apostrophe keeps a spreadsheet from running a cell, and --data takes it off.
  const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const lines = [header, ...rows.map((row) => row.map((value) => cell(String(value ?? ""))).join(","))];
  const file = new Blob([`${lines.join("\n")}\n`], { type: "text/csv;charset=utf-8" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: name }).click();
}
