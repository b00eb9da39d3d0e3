// All that a reader has said is one log of steps, so undo takes the last step off.
//
// A step is a list of changes { kind, key, value }, and a later change replaces an earlier one with the same key:
//   label    key: a frame's number                     value: its class, or null
//   border   key: an organ                             value: { number, seconds } of its first frame, or null
//   comment  key: a frame's number, or "examination"   value: the text
// As a change names a frame and no rank, it holds on any page of the same scores, whatever its threshold or --top.
"use strict";

const LOGS = `cleanendo-log-${data.key}-`; // each reader's name follows
let reader = "";
let log = [];
let said; // for each kind, the change that stands for each key

function replay(steps) {
  const standing = { label: new Map(), border: new Map(), comment: new Map() };
  for (const change of steps.flat()) standing[change.kind].set(change.key, change);
  return standing;
}

function storedLog(name) {
  const parse = (steps) => replay(steps) && steps;
  return read("localStorage", LOGS + name, parse) ?? [];
}

function useLog(steps) {
  log = steps;
  said = replay(log);
  sortLabels();
}

function saveLog(steps) {
  useLog(steps);
  write("localStorage", LOGS + reader, log);
}

const record = (change) => saveLog([...log, [change]]);
