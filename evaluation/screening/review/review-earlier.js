// Decisions that the pages of releases 0.2 and 0.3 stored. They are only ever read, so those pages go on working.
//
// Both spoke of findings. Their decision is { name, first, last, peak, label, frames }: the finding as it stood, the
// class that the reader gave it, and the numbers of the frames that got that label.
"use strict";

const FORMAT_1 = `cleanendo-review-${data.key}`;
const FORMAT_2 = `cleanendo-decisions-${data.key}`;
const TAKEN_OVER = `cleanendo-taken-over-${data.key}`; // each is taken over once, so one that is undone stays so

// Format 1 has a label, or null for a rejection, under [class, first, last], and the frames that were looked at before
// or after. The first of those is the best frame, on which a finding opened. The reader spoke of no other.
function decisionsOfFormat1({ labels, shown, history }, inFormat2) {
  const turn = (id) => history.findLastIndex(([other]) => other === id);
  const ids = Object.keys(labels).filter((id) => inFormat2[id] !== labels[id]);
  ids.sort((a, b) => turn(a) - turn(b));
  return ids.map((id) => {
    const [name, first, last] = JSON.parse(id);
    const frames = (shown[id] ?? []).slice(0, 1).filter((number) => holds({ first, last }, number));
    const listed = data.findings.find((one) => one.name === name && holds({ first, last }, one.peak));
    const label = labels[id] ?? listed?.best.normal ?? data.normal[0];
    return { name, first, last, peak: frames[0] ?? listed?.peak ?? first, label, frames };
  });
}

// The peak of the finding that a decision is about. Where a higher peak has joined that finding, it is not that one.
function presentPeak(decision) {
  if (data.findings.some((one) => one.peak === decision.peak)) return decision.peak;
  const isSame = (one) => one.name === decision.name && holds(one, decision.peak) && holds(decision, one.peak);
  return (data.findings.find(isSame) ?? decision).peak;
}

// Format 2 has a log, in which the last decision on each finding stands.
function decisionsOfFormat2({ log: decisions }) {
  const standing = new Map();
  for (const decision of decisions) {
    const peak = presentPeak(decision);
    standing.delete(peak); // which moves it to the end
    standing.set(peak, { ...decision, frames: [...decision.frames] });
  }
  return [...standing.values()];
}

// A verdict did not need a label on the best frame. It then rests there, and is no label of that frame.
function changesOf(decision, labelled) {
  const { name, first, last, label, frames } = decision;
  const peak = presentPeak(decision);
  const of = { name, first, last, peak };
  const change = (key) => ({ kind: "label", key, value: label, seconds: frameAt.get(key)?.seconds ?? null, of });
  const changes = frames.map(change);
  if (!labelled.has(peak)) changes.push({ ...change(peak), isVerdictOnly: true });
  return changes;
}

const idOf = ({ peak, label, frames }) => `${peak} ${label} ${frames}`;

// They go to the reader without a name.
function takeOverEarlierDecisions() {
  const parseSecond = (stored) => ({ decisions: decisionsOfFormat2(stored), takenOver: stored.takenOver });
  const second = read("localStorage", FORMAT_2, parseSecond);
  const first = read("localStorage", FORMAT_1, (stored) => decisionsOfFormat1(stored, second?.takenOver ?? {}));
  const decisions = [...(second?.decisions ?? []), ...(first ?? [])];
  const taken = read("localStorage", TAKEN_OVER, (ids) => [...ids]) ?? [];
  const fresh = decisions.filter((decision) => !taken.includes(idOf(decision)));
  if (fresh.length === 0) return;
  const labelled = new Set(decisions.flatMap((decision) => decision.frames));
  const steps = fresh.map((decision) => changesOf(decision, labelled)).filter((step) => step.length);
  write("localStorage", LOGS, [...storedLog(""), ...steps]);
  if ($("unsaved").hidden) write("localStorage", TAKEN_OVER, [...taken, ...fresh.map(idOf)]);
}
