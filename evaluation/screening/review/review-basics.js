// What the review page's scripts share. Users' text reaches the page only through textContent, so it stays text.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

// None is red, which marks the frames that are labelled normal.
const COLOURS = ["#ffa14a", "#62b0ff", "#f2e26b", "#6fd6a0", "#c792ff", "#ff9fd0", "#5fd8e0", "#c9b08a"];
const colour = (name) => COLOURS[data.classes.indexOf(name) % COLOURS.length];
const isNormal = (name) => data.normal.includes(name);
const holds = (span, number) => span.first <= number && number <= span.last;
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
const sentences = (...parts) => parts.filter(Boolean).join(" ");

// ---- The page's frames and findings

const frameAt = new Map(data.frames.map((frame) => [frame.number, frame]));
const checks = data.checks.map((number) => frameAt.get(number));
const flaggedIn = new Map(); // the listed finding of a flagged frame, by the frame's number

function highest(items, merit) {
  return items.reduce((best, item) => (merit(item) > merit(best) ? item : best), items[0]);
}

for (const finding of data.findings) {
  finding.frames = finding.numbers.map((number) => frameAt.get(number));
  finding.flaggedNumbers.forEach((number) => flaggedIn.set(number, finding));
  // Its best frame is its peak, unless that could not be read.
  const peak = frameAt.get(finding.peak);
  const readable = finding.frames.filter((frame) => frame.picture && flaggedIn.get(frame.number) === finding);
  finding.best = peak.picture ? peak : (highest(readable, (frame) => frame.score) ?? peak);
}

// ---- Words

function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const hours = Math.floor(tenths / 36000);
  const minutes = String(Math.floor(tenths / 600) % 60).padStart(2, "0");
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return `${hours}:${minutes}:${rest}`;
}

function when({ number, seconds }) {
  return seconds === null ? `frame ${number}` : clock(seconds);
}

// [[3, 3], [7, 9]], from 3, 7, 8 and 9
function runsOf(numbers) {
  const runs = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs;
}

// "3, 7–9"
function asRanges(numbers) {
  return runsOf(numbers)
    .map(([first, last]) => (first === last ? first : `${first}–${last}`))
    .join(", ");
}

// ---- Elements

// Its content is a text, or a list of texts and elements.
function element(name, content = [], className = "") {
  const made = Object.assign(document.createElement(name), { className });
  made.append(...[content].flat());
  return made;
}

// The second click of a double click does nothing.
function onSingleClick(target, action) {
  target.onclick = (event) => {
    if (event.detail < 2) action();
  };
  return target;
}

// An element that has nothing to say takes no room.
function tell(id, text) {
  $(id).textContent = text || "";
  $(id).hidden = !text;
}

function say(...parts) {
  $("said").textContent = sentences(...parts);
}
