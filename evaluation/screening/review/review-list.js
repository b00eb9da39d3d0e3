// Drawing the list of findings, what is left to do, and the organs' borders. It changes no decision.
"use strict";

const undecided = (findings) => findings.filter((one) => one.rank && verdict(one) === "undecided");
const checked = () => checks.filter(labelOf);

// Those that can be opened: an earlier page's finding may have no frame on this one.
function inOrgan(organ) {
  const findings = allFindings().filter((one) => frameAt.has(one.peak));
  return findings.filter((one) => !organ || organsOf(one).includes(organ));
}

function listed() {
  const findings = inOrgan(view.organ);
  return view.byTime ? findings.sort((a, b) => a.peak - b.peak) : findings;
}

function listRow(finding) {
  const best = finding.best ?? frameAt.get(finding.peak);
  const size = counted(finding.flaggedCount ?? finding.labels.length, "frame");
  const facts = [best.score.toFixed(3), when(best), size, ...organsOf(finding)];
  const title = finding.rank ? `${finding.rank}. ${finding.name}` : finding.name;
  const row = element("li", [element("div", [title, element("small", facts.join(" · "))]), verdictTag(finding)]);
  if (canBeSeen(best)) {
    const onerror = (event) => event.target.remove();
    row.prepend(Object.assign(element("img"), { loading: "lazy", src: best.picture, alt: "", onerror }));
  }
  row.style.borderColor = colour(finding.name);
  return row;
}

// Laying out hundreds of rows anew would hold up every key, so a row that has not changed stays.
function drawList() {
  const list = $("list");
  const scrolled = list.scrollTop;
  const rows = list.children;
  const findings = listed();
  const shown = shownFinding();
  findings.forEach((finding, place) => {
    const { rank, name, peak, labels } = finding;
    const state = JSON.stringify([rank, name, peak, labels.length, decidingLabel(finding)?.value, organsOf(finding)]);
    if (place === rows.length) list.append(element("li"));
    if (rows[place].state !== state) rows[place].replaceWith(Object.assign(listRow(finding), { state }));
    rows[place].classList.toggle("current", finding === shown);
  });
  while (rows.length > findings.length) list.lastChild.remove();
  list.scrollTop = scrolled;
  const current = list.querySelector(".current"); // scrollIntoView would move the whole page too
  if (!current) return;
  const least = current.offsetTop + current.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(current.offsetTop, Math.max(scrolled, least));
}

// What a reader of the whole list has still not seen.
function notShown() {
  const sampled = data.findings.filter(isSampled).length;
  return sentences(
    data.leftOut && `Left out of the list: ${counted(data.leftOut, "finding")} (a higher --top lists them).`,
    sampled && `Shown only in part: ${counted(sampled, "finding")}.`,
  );
}

function drawCounts() {
  const left = undecided(data.findings).length;
  const here = listed().filter((one) => one.rank);
  const within = view.organ ? `; ${undecided(here).length} of ${here.length} in ${view.organ}` : "";
  $("left").textContent = `${left} of ${data.findings.length} left to decide${within}`;
  const isDone = left === 0 && data.findings.length > 0;
  tell("done", isDone && sentences("The list is decided. The examination is still not read in full.", notShown()));
  const earlier = allFindings().length - inOrgan("").length;
  tell("unlisted", earlier && `Download findings also has ${counted(earlier, "earlier decision")} not listed here.`);
  $("check").lastChild.textContent = `Check ${checked().length}/${checks.length}`;
  $("check").ariaPressed = isChecking();
  $("order").lastChild.textContent = view.byTime ? "Order: time" : "Order: rank";
  $("download").lastChild.textContent = `Download ${counted(labelRows().length, "label")}`;
  $("download").disabled = labelRows().length === 0;
  $("command").textContent = adaptCommand();
}

// ---- Organs

function drawOrganFilter() {
  const names = sections().map((section) => section.name);
  const option = (organ) => {
    const count = inOrgan(organ).length;
    const made = new Option(`${organ || "All organs"} (${count})`, organ, false, organ === view.organ);
    return Object.assign(made, { disabled: count === 0 });
  };
  $("organs").replaceChildren(...["", ...names].map(option));
  $("organs").hidden = names.length === 0 || data.findings.length === 0;
}

function drawBorders() {
  data.organs.forEach((organ, place) => {
    const [go, , remove] = $("borders").children[place].querySelectorAll("button");
    const start = startOf(organ);
    go.textContent = start ? `frame ${start.number}` : "not seen";
    go.disabled = !start;
    remove.disabled = !start;
  });
  $("transit").replaceChildren(transitTable());
  $("transit").hidden = sections().length === 0;
}

function draw() {
  if (inOrgan(view.organ).length === 0) view.organ = ""; // a border has moved
  if (view.frame) drawFrame();
  drawCounts();
  drawOrganFilter();
  drawBorders();
  if (view.frame) drawList();
  drawTimeline(view.frame && shownFinding());
}
