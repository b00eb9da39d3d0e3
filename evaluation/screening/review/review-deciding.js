// Labelling and undoing. There is one rule: a key labels the frame on the screen, and no other.
"use strict";

function whyNotToLabel() {
  const { top, bottom } = $("stage").getBoundingClientRect();
  const middle = (top + bottom) / 2;
  if (player) return "The frames were playing.";
  if (middle < 0 || middle > window.innerHeight) return "The picture was out of view.";
  if (data.hasPictures && !canBeSeen(view.frame)) return "This frame has no picture.";
  if (data.hasPictures && !isPictureLoaded()) return "The picture was still loading.";
  return "";
}

function outcome(frame) {
  const finding = findingAt(frame);
  if (!finding) return "";
  const deciding = decidingLabel(finding);
  if (finding.isAdded) return "It is among your added findings.";
  if (!deciding) return `${nameOf(finding)} is undecided: its best frame is ${finding.best?.number ?? finding.peak}.`;
  const reason = deciding.value === labelOf(frame) ? "" : `, by frame ${deciding.key}`;
  return `${nameOf(finding)} is ${verdict(finding)}${reason}.`;
}

function whatIsLeft() {
  const left = undecided(data.findings).length;
  if (left) return undecided(listed()).length ? "" : `Still to decide in other organs: ${left}.`;
  return checked().length < checks.length ? "Next: Check, then Report." : "Next: Report.";
}

// `value` is a class, or null to take the label off. A held key or a double click only ever goes along a run.
function labelFrame(value, { shiftKey, repeat, detail }) {
  const { frame, finding } = view;
  const isRun = value !== null && (shiftKey || view.byFrame || isChecking());
  if ((repeat || detail > 1) && !(isRun && performance.now() - view.since >= PLAY_EVERY)) return;
  const obstacle = whyNotToLabel();
  pause();
  if (obstacle) return say(obstacle, "Nothing was labelled.");

  const before = finding && verdict(finding);
  if (labelOf(frame) !== value || said.label.get(frame.number)?.isVerdictOnly) setLabel(frame, value);
  const isDecided = value !== null && finding && ![before, "undecided"].includes(verdict(finding));
  if (isRun) show(neighbour(1));
  else if (isDecided && nextUndecided()) open(nextUndecided());
  draw();
  const words = value === null ? "has no label" : `labelled ${value}`;
  say(`Frame ${frame.number} ${words}.`, outcome(frame), whatIsLeft());
}

function undo() {
  if (log.length === 0) return say("There is nothing to undo.");
  const step = log.at(-1);
  const { kind, key, value } = step[0];
  saveLog(log.slice(0, -1));
  const frame = frameAt.get(kind === "border" ? value?.number : key);
  if (frame) openFrame(frame);
  draw();
  if (kind === "comment") return say(`Undone: the comment on ${frame ? `frame ${key}` : "the report"}.`);
  if (kind === "border") return say(`Undone: the border of the ${key}.`);
  const frames = `${step.length > 1 ? "frames" : "frame"} ${asRanges(step.map((change) => change.key))}`;
  const what = value === null ? "clearing" : `the label ${value} on`;
  const restored = frame && labelOf(frame) && `It is ${labelOf(frame)} again.`;
  say(`Undone: ${what} ${frames}.`, restored, frame && outcome(frame));
}
