// The two tables that a reader downloads, and the command that adapts a model to the first.
"use strict";

// With no character that a shell or a file system would mind.
function downloadName(table) {
  const who = reader && (reader.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "reader");
  return `${[data.download, who, table].filter(Boolean).join("-")}.csv`;
}

// As in all our tables, an apostrophe keeps a spreadsheet from running a cell, and --data takes it off.
function csvCell(value) {
  const text = String(value ?? "");
  const guarded = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return `"${guarded.replaceAll('"', '""')}"`;
}

function saveTable(table, header, rows) {
  const lines = [header, ...rows.map((row) => row.map(csvCell).join(","))];
  const file = new Blob([`${lines.join("\n")}\n`], { type: "text/csv;charset=utf-8" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: downloadName(table) }).click();
  say(`Downloaded ${downloadName(table)}, with ${counted(rows.length, "row")}.`);
}

// ---- A row for each labelled frame

const isOfFrame = (label) => label.value !== null && !label.isVerdictOnly;

function labelRows() {
  const labels = [...said.label.values()].filter((label) => isOfFrame(label) && frameAt.get(label.key)?.picture);
  labels.sort((a, b) => a.key - b.key);
  return labels.map((label) => [frameAt.get(label.key).picture, label.value, data.group]);
}

function downloadLabels() {
  if (labelRows().length) saveTable("decisions", "filename,label,group", labelRows());
}

// ---- A row for each finding

function findingRow(finding) {
  const { rank, name, first, last, peak } = finding;
  const frame = frameAt.get(peak) ?? {};
  const deciding = decidingLabel(finding);
  const labelled = finding.labels.filter((label) => isOfFrame(label) && label.value === deciding?.value);
  const picture = frameAt.get(deciding?.key)?.picture ?? finding.best?.picture;
  return [
    ...[rank, name, first, last, peak, frame.name, frame.seconds, frame.score, organAt(peak)],
    ...[verdict(finding), deciding?.value, labelled.map((label) => label.key).join(" "), data.group],
    ...[picture, commentUnder(commentKeys(finding)), reader],
  ];
}

function downloadFindings() {
  const asInFindingsCsv = "rank,class,first_frame,last_frame,peak_frame,peak_filename,seconds,score,organ";
  const header = `${asInFindingsCsv},decision,label,labelled_frames,group,picture,comment,reader`;
  saveTable("findings", header, allFindings().map(findingRow));
}

// ---- The command

// Where the page is now. A path that double quotes do not protect in every shell is left for the user to fill in.
function pageFolder() {
  try {
    const path = decodeURIComponent(location.pathname).replace(/\/[^/]*$/, "");
    const folder = location.host ? `//${location.host}${path}` : path.replace(/^\/(?=\w:)/, "");
    return location.protocol === "file:" && !/["$`%!\\]/.test(folder) ? folder : "FOLDER";
  } catch {
    return "FOLDER";
  }
}

function adaptCommand() {
  return `python evaluate.py adapt MODEL ${downloadName("decisions")} --image-root "${pageFolder()}" --out adapted.pt`;
}
