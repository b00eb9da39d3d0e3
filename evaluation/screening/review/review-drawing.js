// Drawing the open finding, its frame and the list, from `view` and the decisions. It changes no decision.
"use strict";

const view = {
  finding: undefined,
  frame: undefined,
  organ: null, // the one that the list is narrowed to
  heat: false,
};
const missing = new Set(); // the pictures that did not load
const canBeSeen = (frame) => Boolean(frame.picture) && !missing.has(frame.picture);
const undecided = (findings) => findings.filter((one) => !decisionOn(one));
const inOrgan = (organ) => data.findings.filter((one) => organ === null || one.organ === organ);
const listed = () => inOrgan(view.organ).sort((a, b) => (state.byTime ? a.peak - b.peak : a.rank - b.rank));

function verdictTag(finding) {
  const decision = decisionOn(finding);
  const word = verdict(finding, decision);
  return element("em", { undecided: "", relabelled: `as ${decision?.label}` }[word] ?? word, word);
}

// ---- The frame

// The canvas has the picture's shape and the same object-fit, so the two lie on each other in any window.
function drawHeat() {
  const { naturalWidth: width, naturalHeight: height, complete } = $("picture");
  const isOn = view.heat && view.finding.heat && view.frame.number === view.finding.peak && complete && width;
  $("heat").hidden = $("hint").hidden = !isOn;
  $("show-heat").ariaPressed = view.heat;
  if (!isOn) return;
  const values = atob(view.finding.heat);
  const side = Math.sqrt(values.length);
  const colours = Uint8ClampedArray.from([...values].flatMap((value) => [0, 255, 255, 0.7 * value.charCodeAt(0)]));
  const small = Object.assign(element("canvas"), { width: side, height: side });
  small.getContext("2d").putImageData(new ImageData(colours, side), 0, 0);
  const [left, top, right, bottom] = data.crop;
  const pen = Object.assign($("heat"), { width, height }).getContext("2d");
  pen.drawImage(small, left * width, top * height, (right - left) * width, (bottom - top) * height);
}

function whyNoPicture(frame) {
  if (!data.hasPictures) return "This page was made from scores alone. Find the frame in the recorder's software.";
  if (!frame.picture) return "This frame could not be read in the examination.";
  return (
    `${frame.picture} is missing. The pictures are in the folder frames/, which must stand beside this page: ` +
    "copy the whole folder, or unpack the whole archive, and load the page again."
  );
}

function drawFrame() {
  const { finding, frame } = view;
  $("picture").hidden = !canBeSeen(frame);
  tell("no-picture", !canBeSeen(frame) && whyNoPicture(frame));
  if (canBeSeen(frame)) {
    $("picture").src = frame.picture;
    displayed.add(frame.picture);
  }
  const time = frame.seconds === null ? "" : `, ${when(frame)}`;
  $("place").textContent = `Frame ${frame.number}${time}, score ${frame.score.toFixed(3)}. ${frame.name}`;
  $("place").title = frame.name;
  $("cursor").style.left = `${100 * share(frame.number + 0.5)}%`;
  [...$("strip").children].forEach((bar, index) => bar.classList.toggle("current", finding.frames[index] === frame));
  drawMarks();
  drawHeat();
}

// "3, 7–9"
function asRanges(numbers) {
  const firsts = numbers.filter((number) => !numbers.includes(number - 1));
  const lasts = numbers.filter((number) => !numbers.includes(number + 1));
  return firsts.map((first, index) => (first === lasts[index] ? first : `${first}–${lasts[index]}`)).join(", ");
}

function drawMarks() {
  const { finding, frame } = view;
  const [marks, decision] = [marksOf(finding), decisionOn(finding)];
  [...$("marks").children].forEach((box, index) => (box.ariaPressed = marks.includes(finding.frames[index].number)));
  const which = marks.length ? `${counted(marks.length, "marked frame")}: ${asRanges(marks)}` : "no frame";
  $("covers").textContent = decision ? `Labelled ${decision.label}, ${which}` : `A decision labels ${which}`;
  $("covers").title = $("covers").textContent;
  const isMarked = marks.includes(frame.number);
  const label = labelled.get(frame.number)?.label; // which may come from a neighbouring finding
  tell("badge", isMarked && !decision ? "✓ marked" : label && `✓ labelled ${label}`);
  $("mark").lastChild.textContent = isMarked ? "Unmark" : "Mark";
  $("mark").disabled = !canBeSeen(frame);
}

// ---- The finding

function drawStrip() {
  const { frames, name } = view.finding;
  const cell = (frame, index) => {
    const kind = index > 0 && frames[index - 1].row < frame.row - 1 ? "jump" : "";
    return Object.assign(element("button", "", kind), { title: `Frame ${frame.number}`, tabIndex: -1 });
  };
  $("marks").replaceChildren(...frames.map(cell));
  $("strip").replaceChildren(...frames.map(cell));
  frames.forEach((frame, index) => {
    const [height, fill] = [`${Math.max(6, 100 * frame.score)}%`, frame.own ? colour(name) : "#5b687d"];
    $("strip").children[index].style.background = `linear-gradient(to top, ${fill} ${height}, #1d232d ${height})`;
  });
}

function drawTitle() {
  const { finding } = view;
  const best = bestFrame(finding);
  $("heading").replaceChildren(`${finding.rank}. ${finding.name} `, verdictTag(finding));
  $("facts").textContent =
    `Score ${best.score.toFixed(3)} at ${when(best)}; ${counted(finding.count, "frame")}` +
    (finding.organ ? `; ${finding.organ}` : "");
  const shown = finding.frames.filter((frame) => holds(finding, frame.number));
  const span = `from ${when(shown[0])} to ${when(shown.at(-1))}`;
  const isPart = shown.length < finding.count;
  $("extent").className = isPart ? "partly" : "";
  const howMuch = isPart ? `Only ${shown.length} of its ${counted(finding.count, "frame")} are` : "All of it is";
  $("extent").textContent = finding.count > 1 ? `${howMuch} shown. It runs ${span}.` : "";
}

// ---- The list

function drawList() {
  const rows = listed().map((one) => {
    const best = bestFrame(one);
    const row = element("li", "", one === view.finding ? "current" : "");
    const text = element("div", `${one.rank}. ${one.name}`);
    const facts = [best.score.toFixed(3), when(best), counted(one.count, "frame"), one.organ];
    text.append(element("small", facts.filter(Boolean).join(" · ")));
    if (canBeSeen(best)) {
      const onerror = (event) => event.target.remove();
      row.append(Object.assign(element("img"), { loading: "lazy", src: best.picture, alt: "", onerror }));
    }
    row.append(text, verdictTag(one));
    row.style.borderColor = colour(one.name);
    return row;
  });
  const list = $("list");
  const scrolled = list.scrollTop;
  list.replaceChildren(...rows);
  const current = list.querySelector(".current"); // scrollIntoView would move the whole page too
  const least = current.offsetTop + current.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(current.offsetTop, Math.max(scrolled, least));
}

// What a reader who has come to the end has not seen.
function unseen() {
  const isPart = (one) => one.frames.filter((frame) => holds(one, frame.number)).length < one.count;
  const parts = data.findings.filter(isPart).length;
  const sentences = [
    "The list is decided, but the examination is not read.",
    data.leftOut && `Left out of it: ${counted(data.leftOut, "finding")} (a higher --top lists them).`,
    parts && `Shown only in part: ${counted(parts, "finding")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function drawCounts() {
  const [left, here] = [undecided(data.findings).length, listed()];
  const within = view.organ === null ? "" : `; ${undecided(here).length} of ${here.length} in ${view.organ}`;
  $("left").textContent = `${left} of ${data.findings.length} left to decide${within}`;
  tell("done", left === 0 && unseen());
  const earlier = unlistedDecisions().length;
  tell("unlisted", earlier && `Download findings also has ${counted(earlier, "earlier decision")} not listed here.`);
  $("order").lastChild.textContent = state.byTime ? "By time" : "By rank";
  $("download").lastChild.textContent = `Download ${counted(labelRows().length, "label")}`;
  $("download").disabled = labelRows().length === 0;
  $("undo").disabled = !state.log.some(findingOf);
  for (const button of $("organs").querySelectorAll("button")) button.ariaPressed = button.value === (view.organ ?? "");
}

function draw() {
  drawTitle();
  drawStrip();
  drawFrame();
  drawCounts();
  drawList();
  drawTimeline(view.finding);
}
