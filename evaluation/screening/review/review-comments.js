// The reader's comments, on a finding or on the examination.
"use strict";

const commentAt = (key) => said.comment.get(key)?.value ?? "";

// A comment is stored under a frame of its finding, so it stays when the finding grows or gets another peak.
function commentKey(finding) {
  const keys = [finding.peak, ...finding.labels.map((label) => label.key)];
  return keys.find(commentAt) ?? finding.peak;
}

// Each letter is stored at once, and those that follow one another in a comment are one step.
function setComment(key, value) {
  const [last] = log.at(-1) ?? [];
  const isContinued = last?.kind === "comment" && last.key === key;
  const earlier = isContinued ? log.slice(0, -1) : log;
  saveLog([...earlier, [{ kind: "comment", key, value }]]);
}
