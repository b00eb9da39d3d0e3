// What the reader can do on the review page, and the keys and buttons that do it.
"use strict";

const PLAY_EVERY = 200; // milliseconds
const RELABEL_KEYS = "1234567890qwetyipsvbnjkl"; // letters that mean nothing else follow the digits
const organs = [...new Set(timeline.sections.map((section) => section.organ))];
let player = null;

// ---- Looking, which changes no decision

function pause() {
  clearInterval(player);
  player = null;
  $("play").lastChild.textContent = "Play";
}

function play() {
  if (player) return pause();
  $("play").lastChild.textContent = "Pause";
  player = setInterval(() => {
    view.frame = neighbour(1) ?? view.finding.frames[0];
    drawFrame();
  }, PLAY_EVERY);
}

const neighbour = (by) => view.finding.frames[view.finding.frames.indexOf(view.frame) + by];

function show(frame = view.frame) {
  pause();
  view.frame = frame;
  drawFrame();
}

function open(finding, frame = bestFrame(finding)) {
  pause();
  if (!listed().includes(finding)) view.organ = null;
  Object.assign(view, { finding, frame });
  state.current = finding.peak;
  save();
  const earlier = !decisionOn(finding) && decisionOnItsWhole(finding);
  say(earlier && `It was part of a longer finding that you ${verdict(earlier, earlier)}. Decide it on its own.`);
  draw();
}

function say(text) {
  $("said").textContent = text || "";
}

// A narrow page scrolls. It opens on its warnings, and comes to the picture once the reader acts.
function bringIntoView() {
  for (const id of ["relabel", "controls", "viewer"]) $(id).scrollIntoView({ block: "nearest" });
}

function move(by) {
  const order = listed();
  open(order[order.indexOf(view.finding) + by] ?? view.finding);
}

function openNearest(event) {
  const { finding, frame, away, isFar } = nearestFrame(event);
  open(finding, frame);
  if (isFar) say(`The page has no frame there. This one is ${counted(Math.round(away), "frame")} away.`);
}

function reorder() {
  state.byTime = !state.byTime;
  open(view.finding, view.frame);
}

function narrowTo(organ) {
  view.organ = organ;
  open(listed().includes(view.finding) ? view.finding : (undecided(listed())[0] ?? listed()[0]));
}

function nextOrgan() {
  const choices = [null, ...organs.filter((organ) => inOrgan(organ).length)];
  narrowTo(choices[(choices.indexOf(view.organ) + 1) % choices.length]);
}

// From another frame it leads to the best one, which alone has a map.
function toggleHeat() {
  if (!view.finding.heat) return say("There is no heat map: it needs screen to be run with the model and the frames.");
  view.heat = !view.heat || view.frame !== bestFrame(view.finding);
  show(bestFrame(view.finding));
}

// ---- Saying

function changeMarks(change) {
  setMarks(view.finding, change(marksOf(view.finding)));
  drawMarks();
  drawCounts();
}

function toggleMark(frame = view.frame) {
  const isMarked = marksOf(view.finding).includes(frame.number);
  show(frame);
  if (isMarked) changeMarks((marks) => marks.filter((number) => number !== frame.number));
  else if (canBeSeen(frame)) changeMarks((marks) => [...marks, frame.number]);
}

function step(by, isMarking = false) {
  const from = view.frame;
  show(neighbour(by));
  if (isMarking) changeMarks((marks) => [...marks, ...[from, view.frame].filter(canBeSeen).map((one) => one.number)]);
}

function decide(label) {
  const { finding } = view;
  const marks = marksOf(finding);
  record(finding, label, marks);
  const order = listed();
  const place = order.indexOf(finding);
  open(undecided([...order.slice(place), ...order.slice(0, place)])[0] ?? finding);
  const labels = data.hasPictures ? `: ${counted(marks.length, "frame")} labelled ${label}` : "";
  say(`Finding ${finding.rank} ${verdict(finding, decisionOn(finding))}${labels}. ${$("said").textContent}`);
}

function undo() {
  const finding = undoLast();
  if (finding) open(finding);
}

// ---- Keys and buttons

const keys = {
  arrowleft: (event) => step(-1, event.shiftKey),
  arrowright: (event) => step(1, event.shiftKey),
  arrowup: () => move(-1),
  arrowdown: () => move(1),
  z: undo,
  g: nextOrgan,
};

function wire(button, key, action) {
  button.onclick = () => action();
  if (key) keys[key] = button.onclick;
}

// The second click of a double click would fall on the next finding, unseen.
function wireDecision(button, key, label) {
  wire(button, key, () => decide(label()));
  button.onclick = (event) => event.detail > 1 || decide(label());
}

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.repeat && key === "enter") return event.preventDefault();
  if (!Object.hasOwn(keys, key) || (key === " " && event.target.matches("button, summary"))) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) keys[key](event); // a held key must not decide unseen findings
  bringIntoView();
}

function buildButtons() {
  // With several normal classes, the reader can say which one a rejected frame shows.
  const choices = [...data.classes, ...(data.normal.length > 1 ? data.normal : [])];
  choices.forEach((name, index) => {
    const button = element("button", ` ${name}`);
    if (RELABEL_KEYS[index]) button.prepend(element("kbd", RELABEL_KEYS[index].toUpperCase()));
    wireDecision(button, RELABEL_KEYS[index], () => name);
    $("relabel").append(button);
  });
  $("relabel").hidden = choices.length === 1;

  for (const organ of organs.length ? [null, ...organs] : []) {
    const button = element("button", ` ${organ ?? "All organs"} (${inOrgan(organ).length})`);
    if (organ === null) button.prepend(element("kbd", "G"));
    Object.assign(button, { value: organ ?? "", disabled: inOrgan(organ).length === 0 });
    wire(button, null, () => narrowTo(organ));
    $("organs").append(button);
  }
  for (const id of ["mark", "marks", "covers", "help-marks", "download"]) $(id).hidden = !data.hasPictures;
  $("show-heat").hidden = !data.findings.some((one) => one.heat);
}

// Calls `action` with the place of the child that was clicked, and once for a double click.
function onChildClick(id, action) {
  $(id).onclick = (event) => {
    const index = [...$(id).children].findIndex((child) => child.contains(event.target));
    if (index >= 0 && event.detail < 2) action(index);
  };
}

function listen() {
  wireDecision($("accept"), "a", () => view.finding.name);
  wireDecision($("reject"), "r", () => view.finding.normal);
  wire($("undo"), "u", undo);
  wire($("back"), null, () => step(-1));
  wire($("forward"), null, () => step(1));
  wire($("play"), " ", play);
  wire($("mark"), "m", toggleMark);
  wire($("show-heat"), "h", toggleHeat);
  wire($("order"), "o", reorder);
  wire($("download"), "d", downloadLabels);
  wire($("download-findings"), "f", downloadFindings);
  onChildClick("strip", (index) => show(view.finding.frames[index]));
  onChildClick("marks", (index) => toggleMark(view.finding.frames[index]));
  onChildClick("list", (index) => open(listed()[index]));
  $("lanes").onclick = $("sections").onclick = openNearest;
  for (const id of ["timeline", "list", "relabel"]) $(id).addEventListener("click", bringIntoView);
  document.addEventListener("keydown", onKey);
  // Only Tab leaves a button focused. After a click on Accept, Space must play, and not accept again.
  document.addEventListener("click", (event) => event.detail && document.activeElement.blur());

  $("picture").onload = drawHeat;
  $("picture").onerror = () => {
    missing.add($("picture").getAttribute("src"));
    displayed.delete($("picture").getAttribute("src"));
    drawFrame();
  };
  window.addEventListener("storage", (event) => {
    if (event.key !== STORE) return;
    load(); // another tab has decided something
    draw();
  });
}

load();
buildTimeline();
window.addEventListener("resize", () => drawTimeline(view.finding));
if (data.findings.length) {
  buildButtons();
  listen();
  open(byPeak.get(state.current) ?? undecided(listed())[0] ?? listed()[0]);
} else {
  document.body.classList.add("empty");
  $("nothing").hidden = false;
  drawTimeline();
}
