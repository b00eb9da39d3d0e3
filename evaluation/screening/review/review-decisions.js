// What the reader has said, how it is stored, and its two downloads.
//
// A decision is { name, first, last, peak, label, frames }: the finding as it stood, the class that the reader gave,
// and the numbers of the frames that get that label. The log only grows, so undo takes its last entry off. As a
// decision names frames and no rank, it holds on any page of the same scores, whatever its threshold or --top.
"use strict";

const STORE = `cleanendo-decisions-${data.key}`;
const FORMAT_1_STORE = `cleanendo-review-${data.key}`; // only ever read, so that its own page goes on working
let state = {
  log: [],
  drafts: {}, // by an undecided finding's peak, the frames that the reader has marked
  takenOver: {}, // the labels of format 1 that are in the log already
  byTime: false,
  current: null, // the open finding's peak
};
let standing = new Map(); // the last decision on each finding, by its peak
let labelled = new Map(); // by a frame's number, the last standing decision that covers it

const byPeak = new Map(data.findings.map((finding) => [finding.peak, finding]));
const decisionOn = (finding) => standing.get(finding.peak);
const unlistedDecisions = () => [...standing].filter(([peak]) => !byPeak.has(peak)).map(([, decision]) => decision);

// Where borders have moved, a decision stays with the finding around the frame that it was made on. It does not pass
// to other parts of a finding that has been split, nor to a higher peak that has joined it.
function findingOf(decision) {
  const isSame = (one) => one.name === decision.name && holds(one, decision.peak) && holds(decision, one.peak);
  return byPeak.get(decision.peak) ?? data.findings.find(isSame);
}

// The decision on a longer finding, from an earlier page, that this one has been split from.
function decisionOnItsWhole(finding) {
  const isAsListed = (decision) => ["first", "last"].every((end) => findingOf(decision)?.[end] === decision[end]);
  const isAround = (decision) => decision.name === finding.name && holds(decision, finding.peak);
  return [...standing.values()].find((decision) => isAround(decision) && !isAsListed(decision));
}

function replayLog() {
  standing = new Map();
  for (const decision of state.log) {
    const { peak } = findingOf(decision) ?? decision;
    standing.delete(peak); // which moves it to the end
    standing.set(peak, decision);
  }
  labelled = new Map([...standing.values()].flatMap((one) => one.frames.map((number) => [number, one])));
}

// Format 1 has a label, or null for a rejection, under [class, first, last], and the frames that were looked at before
// or after. The first of those is the best frame, on which a finding opened. The reader spoke of no other.
function takeOverFormat1({ labels, shown, history, byTime }) {
  if (Object.keys(state.takenOver).length === 0) state.byTime ||= byTime;
  const turn = (id) => history.findLastIndex(([other]) => other === id);
  for (const id of Object.keys(labels).sort((a, b) => turn(a) - turn(b))) {
    if (state.takenOver[id] === labels[id]) continue;
    state.takenOver[id] = labels[id];
    const [name, first, last] = JSON.parse(id);
    const frames = (shown[id] ?? []).slice(0, 1).filter((number) => holds({ first, last }, number));
    const highest = data.findings.find((one) => one.name === name && holds({ first, last }, one.peak));
    const label = labels[id] ?? highest?.normal ?? data.normal[0];
    state.log.push({ name, first, last, peak: frames[0] ?? highest?.peak ?? first, label, frames });
  }
}

function load() {
  try {
    state = { ...state, ...JSON.parse(localStorage.getItem(STORE)) };
    const earlier = JSON.parse(localStorage.getItem(FORMAT_1_STORE));
    if (earlier) takeOverFormat1(earlier);
  } catch {
    $("unsaved").hidden = false;
  }
  replayLog();
}

function save() {
  try {
    localStorage.setItem(STORE, JSON.stringify(state));
  } catch {
    $("unsaved").hidden = false;
  }
}

// ---- Marks: the frames that a decision covers

const displayed = new Set(); // the pictures that this tab has put before the reader
const covered = (decision) => decision.frames.filter((number) => labelled.get(number) === decision);

// Until the reader says otherwise, it is the best frame alone; and not even that, if it was never on the screen.
function marksOf(finding) {
  if (decisionOn(finding)) return covered(decisionOn(finding));
  return state.drafts[finding.peak] ?? (displayed.has(bestFrame(finding).picture) ? [finding.peak] : []);
}

function record(finding, label, frames) {
  const { name, first, last, peak } = finding;
  state.log.push({ name, first, last, peak, label, frames });
  replayLog();
  save();
}

function setMarks(finding, numbers) {
  const frames = [...new Set(numbers)].sort((a, b) => a - b);
  if (String(frames) === String(marksOf(finding))) return;
  if (decisionOn(finding)) return record(finding, decisionOn(finding).label, frames);
  state.drafts[finding.peak] = frames;
  save();
}

// Returns the finding that it was about.
function undoLast() {
  const index = state.log.findLastIndex(findingOf);
  if (index < 0) return undefined;
  const [decision] = state.log.splice(index, 1);
  replayLog();
  save();
  return findingOf(decision);
}

function verdict(finding, decision) {
  if (!decision) return "undecided";
  if (data.normal.includes(decision.label)) return "rejected";
  return decision.label === finding.name ? "accepted" : "relabelled";
}

// ---- Downloads

const pictures = new Map(data.findings.flatMap((one) => one.frames.map((frame) => [frame.number, frame.picture])));

function labelRows() {
  const numbers = [...labelled.keys()].filter((number) => pictures.get(number)).sort((a, b) => a - b);
  return numbers.map((number) => [pictures.get(number), labelled.get(number).label, data.group]);
}

function downloadLabels() {
  if (labelRows().length) saveTable(`${data.download}-decisions.csv`, "filename,label,group", labelRows());
}

function findingRow(finding, decision, best = {}) {
  const { rank, name, first, last, peak, organ } = finding;
  const said = [verdict(finding, decision), decision?.label, decision && covered(decision).join(" ")];
  return [rank, name, first, last, peak, best.name, best.seconds, best.score, organ, ...said, data.group];
}

function downloadFindings() {
  const asInFindingsCsv = "rank,class,first_frame,last_frame,peak_frame,peak_filename,seconds,score,organ";
  const header = `${asInFindingsCsv},decision,label,labelled_frames,group`;
  const listed = data.findings.map((finding) => findingRow(finding, decisionOn(finding), bestFrame(finding)));
  const unlisted = unlistedDecisions().map((decision) => findingRow(decision, decision));
  saveTable(`${data.download}-findings.csv`, header, [...listed, ...unlisted]);
}
