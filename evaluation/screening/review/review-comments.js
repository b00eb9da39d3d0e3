// The reader's comments, on a finding or on the examination.
"use strict";

const commentAt = (key) => said.comment.get(key)?.value ?? "";
const commentUnder = (keys) => sentences(...keys.map(commentAt));

// Comments are stored under frames, so none is lost when a finding grows, gets another peak or joins another.
function commentKeys(finding) {
  const isOwn = (key) => ownerOf(key) === finding || finding.labels.some((label) => label.key === key);
  return [...new Set([finding.peak, ...[...said.comment.keys()].filter(isOwn)])];
}

// The first key takes the text. Each letter is stored at once, and those that follow one another are one step.
function setComment(keys, text) {
  const [last] = log.at(-1) ?? [];
  const isContinued = last?.kind === "comment" && last.key === keys[0];
  const earlier = isContinued ? log.slice(0, -1) : log;
  const step = keys.map((key, place) => ({ kind: "comment", key, value: place === 0 ? text : "" }));
  saveLog([...earlier, step]);
}
