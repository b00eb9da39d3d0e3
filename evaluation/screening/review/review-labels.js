// Each frame has its own label, and a finding's verdict follows from the labels of its frames.
"use strict";

let unlisted = []; // findings that the reader has added, and those of an earlier page that this one does not list
const allFindings = () => [...data.findings, ...unlisted];
const labelOf = (frame) => said.label.get(frame.number)?.value ?? null;

// The listed finding in which a frame is flagged; or else the nearest of those that it lies in or beside.
function ownerOf(number) {
  if (flaggedIn.has(number)) return flaggedIn.get(number);
  const around = data.findings.filter(({ numbers }) => numbers[0] <= number && number <= numbers.at(-1));
  return highest(around, ({ first, last }) => Math.min(number - first, last - number, 0));
}

// The label keeps the frame's time and its finding, for a later page that has neither.
function setLabel({ number, seconds }, value) {
  const owner = ownerOf(number);
  const of = owner && { name: owner.name, first: owner.first, last: owner.last, peak: owner.peak };
  record({ kind: "label", key: number, value, seconds, of });
}

// Lesions outside the findings make up added ones, by their class and --gap. The labels come in order of time.
function unlistedOwner({ key, value, of }) {
  if (!of && isNormal(value)) return undefined;
  const isAddedNear = (one) => one.isAdded && one.name === value && key - one.last <= data.gap + 1;
  let owner = unlisted.find((one) => (of ? one.peak === of.peak : isAddedNear(one)));
  if (!owner) {
    owner = { ...(of ?? { name: value, first: key, peak: key, isAdded: true }), labels: [] };
    unlisted.push(owner);
  }
  if (owner.isAdded) owner.last = key;
  return owner;
}

function sortLabels() {
  unlisted = [];
  for (const finding of data.findings) finding.labels = [];
  const labels = [...said.label.values()].filter((label) => label.value !== null);
  for (const label of labels.sort((a, b) => a.key - b.key)) {
    const owner = ownerOf(label.key) ?? unlistedOwner(label);
    owner?.labels.push(label);
  }
}

// One frame with a lesion accepts a finding. Only its best frame rejects it, as any other may show mere debris.
function decidingLabel(finding) {
  const isBest = (label) => label.key === finding.peak || label.key === finding.best?.number;
  const lesions = finding.labels.filter((label) => !isNormal(label.value));
  const merit = (label) => 4 * (label.value === finding.name) + 2 * !label.isVerdictOnly + isBest(label);
  return highest(lesions, merit) ?? finding.labels.find(isBest);
}

function verdict(finding) {
  const label = decidingLabel(finding);
  if (!label) return "undecided";
  if (isNormal(label.value)) return "rejected";
  if (finding.isAdded) return "added";
  return label.value === finding.name ? "accepted" : "relabelled";
}
