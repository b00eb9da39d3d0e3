// The review page. Users' text reaches the page only through textContent, so it stays text.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const classes = data.lanes.map((lane) => lane.name);
const COLOURS = ["#ff7a6b", "#62b0ff", "#f2c94c", "#6fd6a0", "#c792ff", "#ff9fd0", "#5fd8e0", "#c9b08a"];
const colour = (name) => COLOURS[classes.indexOf(name) % COLOURS.length];
const idOf = (finding) => JSON.stringify([finding.name, finding.first, finding.last]);
const peakOf = (finding) => finding.frames[finding.peak];

// ---- What survives a reload. A label of null is a rejection.

const STORE = `cleanendo-review-${data.key}`;
let state = { labels: {}, shown: {}, history: [], byTime: false, current: null };

function load() {
  try {
    state = { ...state, ...JSON.parse(localStorage.getItem(STORE)) };
  } catch {
    $("unsaved").hidden = false;
  }
}

function save() {
  try {
    localStorage.setItem(STORE, JSON.stringify(state));
  } catch {
    $("unsaved").hidden = false;
  }
}

load();
let finding = data.findings.find((other) => idOf(other) === state.current) ?? data.findings[0];
let position = finding?.peak;
let player = null;

const isDecided = (one) => idOf(one) in state.labels;
const inOrder = () => data.findings.toSorted((a, b) => (state.byTime ? a.first - b.first : a.rank - b.rank));

// ---- Drawing

function element(name, text = "", className = "") {
  return Object.assign(document.createElement(name), { textContent: text, className });
}

function when(number, seconds) {
  if (seconds === null) return `frame ${number}`;
  const tenths = Math.round(seconds * 10);
  const minutes = String(Math.floor(tenths / 600) % 60).padStart(2, "0");
  return `${Math.floor(tenths / 36000)}:${minutes}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function lengthOf(one) {
  return one.first === one.last ? "1 frame" : `${one.last - one.first + 1} frames`;
}

function decisionOf(one) {
  const label = state.labels[idOf(one)];
  if (label === undefined) return element("em");
  if (label === null) return element("em", "rejected", "rejected");
  return element("em", label === one.name ? "accepted" : `as ${label}`, "accepted");
}

function drawLane(canvas, lane) {
  const scale = window.devicePixelRatio;
  const width = (canvas.width = Math.round(canvas.clientWidth * scale));
  const height = (canvas.height = Math.round(canvas.clientHeight * scale));
  const pen = canvas.getContext("2d");
  const top = 6 * scale; // room for the findings' marks
  const across = (share, thickness) => Math.min(Math.floor(share * width), width - thickness);
  for (const above of [false, true]) {
    // Every bin is at least two pixels wide and the high ones come last, so a peak of one frame shows.
    pen.fillStyle = above ? colour(lane.name) : "#4a566a";
    const thickness = Math.ceil(Math.max(2 * scale, width / lane.scores.length));
    lane.scores.forEach((score, bin) => {
      if (score >= data.threshold - 0.0005 !== above || score === 0) return;
      const rise = Math.max(above ? 3 : 0, score * (height - top));
      pen.fillRect(across(bin / lane.scores.length, thickness), height - rise, thickness, rise);
    });
  }
  pen.fillStyle = "#ffffff30";
  pen.fillRect(0, height - data.threshold * (height - top), width, 1);
  for (const one of data.findings.filter((other) => other.name === lane.name)) {
    const thickness = Math.max(5 * scale, ((one.last - one.first + 1) / data.length) * width);
    const left = across((one.first + one.last + 1) / 2 / data.length - thickness / 2 / width, thickness);
    pen.fillStyle = isDecided(one) ? "#6b778a" : "#ffffff";
    pen.fillRect(left, 0, thickness, 4 * scale);
    if (one === finding) {
      pen.fillStyle = "#ffffff50";
      pen.fillRect(left - 3 * scale, 0, thickness + 6 * scale, height);
    }
  }
}

function drawTimeline() {
  $("lanes").querySelectorAll("canvas").forEach((canvas, index) => drawLane(canvas, data.lanes[index]));
}

function drawFrame() {
  const frame = finding.frames[position];
  $("picture").hidden = !frame.picture;
  $("no-picture").hidden = Boolean(frame.picture);
  if (frame.picture) $("picture").src = frame.picture;
  const time = frame.seconds === null ? "" : `, ${when(frame.number, frame.seconds)}`;
  $("place").textContent = `Frame ${frame.number}${time}, score ${frame.score.toFixed(3)}. ${frame.name}`;
  [...$("strip").children].forEach((bar, index) => bar.classList.toggle("current", index === position));
}

function drawStrip() {
  const bars = finding.frames.map((frame, index) => {
    const follows = index === 0 || finding.frames[index - 1].number === frame.number - 1;
    const bar = element("button", "", follows ? "" : "jump");
    const height = `${Math.max(6, 100 * frame.score)}%`;
    const fill = frame.own ? colour(finding.name) : "#5b687d";
    bar.style.background = `linear-gradient(to top, ${fill} ${height}, #1d232d ${height})`;
    bar.title = `Frame ${frame.number}`;
    bar.tabIndex = -1;
    bar.onclick = () => step(index - position);
    return bar;
  });
  $("strip").replaceChildren(...bars);
}

function drawList() {
  const rows = inOrder().map((one) => {
    const peak = peakOf(one);
    const row = element("li", "", one === finding ? "current" : "");
    const text = element("div", `${one.rank}. ${one.name}`);
    text.append(element("small", `${peak.score.toFixed(3)} · ${when(peak.number, peak.seconds)} · ${lengthOf(one)}`));
    if (peak.picture) row.append(Object.assign(element("img"), { loading: "lazy", src: peak.picture, alt: "" }));
    row.append(text, decisionOf(one));
    row.style.borderColor = colour(one.name);
    row.onclick = () => open(one);
    return row;
  });
  const list = $("list");
  const scrolled = list.scrollTop;
  list.replaceChildren(...rows);
  const current = list.querySelector(".current"); // scrollIntoView would move the whole page too
  const least = current.offsetTop + current.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(current.offsetTop, Math.max(scrolled, least));
}

function drawCounts() {
  const left = data.findings.filter((one) => !isDecided(one)).length;
  $("left").textContent = `${left} of ${data.findings.length} left to decide`;
  $("order").lastChild.textContent = state.byTime ? "By time" : "By rank";
  $("download").lastChild.textContent = `Download ${labelRows().length} labels`;
  $("download").disabled = labelRows().length === 0;
  $("undo").disabled = !state.history.some(([id]) => data.findings.some((one) => idOf(one) === id));
}

function draw() {
  const peak = peakOf(finding);
  $("heading").replaceChildren(`${finding.rank}. ${finding.name} `, decisionOf(finding));
  $("facts").textContent =
    `Score ${peak.score.toFixed(3)} at ${when(peak.number, peak.seconds)}; ` +
    `${lengthOf(finding)}, from ${finding.first} to ${finding.last}`;
  drawStrip();
  drawFrame();
  drawList();
  drawCounts();
  drawTimeline();
}

// ---- What the reader does

function pause() {
  clearInterval(player);
  player = null;
  $("play").lastChild.textContent = "Play";
}

function play() {
  if (player) return pause();
  $("play").lastChild.textContent = "Pause";
  player = setInterval(() => {
    position = (position + 1) % finding.frames.length;
    drawFrame();
  }, 200);
}

function step(by) {
  pause();
  position = Math.min(finding.frames.length - 1, Math.max(0, position + by));
  drawFrame();
}

function open(one) {
  pause();
  [finding, position, state.current] = [one, one.peak, idOf(one)];
  save();
  draw();
}

function move(by) {
  const order = inOrder();
  open(order[order.indexOf(finding) + by] ?? finding);
}

function decide(label) {
  state.history.push([idOf(finding), isDecided(finding) ? [state.labels[idOf(finding)]] : []]);
  state.labels[idOf(finding)] = label;
  const order = inOrder();
  const place = order.indexOf(finding);
  open([...order.slice(place), ...order.slice(0, place)].find((one) => !isDecided(one)) ?? finding);
}

function undo() {
  const index = state.history.findLastIndex(([id]) => data.findings.some((one) => idOf(one) === id));
  if (index < 0) return;
  const [[id, before]] = state.history.splice(index, 1);
  if (before.length) state.labels[id] = before[0];
  else delete state.labels[id];
  open(data.findings.find((one) => idOf(one) === id));
}

function reorder() {
  state.byTime = !state.byTime;
  open(finding);
}

function openNearest(event, lane) {
  const box = event.currentTarget.getBoundingClientRect();
  const number = ((event.clientX - box.left) / box.width) * data.length;
  const slack = (10 / box.width) * data.length; // within ten pixels, the clicked lane's own finding wins
  const distance = (one) => Math.max(one.first - number, number - one.last, 0) + (one.name === lane.name ? 0 : slack);
  if (finding) open(data.findings.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
}

// A frame counts as shown once its picture has loaded in the large view.
function noteShown() {
  const frame = finding.frames[position];
  if ($("picture").getAttribute("src") !== frame.picture || !$("picture").complete) return;
  const shown = (state.shown[idOf(finding)] ??= []);
  if (!shown.includes(frame.number)) shown.push(frame.number);
  save();
  drawCounts();
}

function labelRows() {
  return data.findings.filter(isDecided).flatMap((one) => {
    const shown = state.shown[idOf(one)] ?? [];
    const frames = one.frames.filter((frame) => frame.own && frame.picture && shown.includes(frame.number));
    return frames.map((frame) => [frame.picture, state.labels[idOf(one)] ?? one.normal, data.group]);
  });
}

function download() {
  if (labelRows().length === 0) return;
  // As in all our tables, an apostrophe keeps a spreadsheet from running a cell, and --data takes it off.
  const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const lines = ["filename,label,group", ...labelRows().map((row) => row.map(cell).join(","))];
  const file = new Blob([`${lines.join("\n")}\n`], { type: "text/csv;charset=utf-8" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: data.download }).click();
}

// ---- Wiring

for (const lane of data.lanes) {
  const row = element("div", "", "lane");
  row.style.height = `${Math.max(18, Math.min(56, 110 / data.lanes.length))}px`;
  row.append(element("canvas"), element("span", lane.name));
  row.onclick = (event) => openNearest(event, lane);
  $("lanes").append(row);
}
$("axis").append(...data.ticks.map(([number, seconds]) => element("span", when(number, seconds))));
window.addEventListener("resize", drawTimeline);

const accept = () => decide(finding.name);
const reject = () => decide(null);
const back = () => step(-1);
const forward = () => step(1);
const keys = { a: accept, r: reject, u: undo, z: undo, o: reorder, d: download, " ": play };
Object.assign(keys, { arrowleft: back, arrowright: forward, arrowup: () => move(-1), arrowdown: () => move(1) });
for (const [id, action] of Object.entries({ accept, reject, undo, order: reorder, download, play, back, forward })) {
  $(id).onclick = action;
}
classes.forEach((name, index) => {
  const button = element("button", ` ${name}`);
  const key = "1234567890qwetyipsfghjkl"[index]; // letters that mean nothing else follow the digits
  button.onclick = () => decide(name);
  if (key) {
    button.prepend(element("kbd", key.toUpperCase()));
    keys[key] = button.onclick;
  }
  $("relabel").append(button);
});
$("picture").onload = noteShown;
document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!finding || !Object.hasOwn(keys, key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  document.activeElement.blur(); // or Space would also press the button last clicked
  if (!event.repeat || key.startsWith("arrow")) keys[key](); // a held key must not decide unseen findings
});
window.addEventListener("storage", (event) => {
  if (event.key !== STORE || !finding) return;
  load(); // another tab has decided something
  drawList();
  drawCounts();
});

if (finding) {
  draw();
} else {
  document.querySelector("main").hidden = true;
  $("nothing").hidden = false;
  drawTimeline();
}
