// The examination's report, which is also what the page prints.
"use strict";

const OF_THE_COLON = ["not_reached", "barely_reached"]; // kinds of warning that the reader's own border overrules
const LONG_COMMENT = 100; // letters, which fill the room beside a picture in one of two columns
const isReporting = () => document.body.classList.contains("reporting");
const hasLesion = (finding) => !["undecided", "rejected"].includes(verdict(finding));

// A field prints only what fits in it, so a paragraph stands in for it on paper.
function commentField(keys, placeholder) {
  const printed = element("p", [], "printed");
  const field = Object.assign(element("textarea"), { value: commentUnder(keys), placeholder, ariaLabel: placeholder });
  const copy = () => {
    printed.textContent = field.value;
    printed.classList.toggle("long", field.value.length > LONG_COMMENT);
  };
  field.oninput = () => {
    setComment(keys, field.value);
    copy();
  };
  copy();
  return [field, printed];
}

function reportPicture(frame) {
  const none = element("p", "No picture", "no-picture");
  if (!canBeSeen(frame)) return none;
  const onerror = (event) => event.target.replaceWith(none);
  return Object.assign(element("img"), { src: frame.picture, alt: `Frame ${frame.number}`, onerror });
}

function originOf(finding) {
  if (finding.isAdded) return "Added by the reader.";
  const listing = finding.rank ? `Finding ${finding.rank} of the list` : "Listed on an earlier page";
  return verdict(finding) === "relabelled" ? `${listing}, where it was ${finding.name}.` : `${listing}.`;
}

function reportCard(finding) {
  const { key, value, seconds } = decidingLabel(finding);
  const frame = frameAt.get(key) ?? { number: key, seconds };
  const place = [frame.seconds !== null && clock(frame.seconds), `frame ${key}`, organAt(key)];
  const lesions = finding.labels.filter((label) => isOfFrame(label) && !isNormal(label.value));
  const text = element("div", [
    element("h3", [...new Set([value, ...lesions.map((label) => label.value)])].join(" and ")),
    element("p", place.filter(Boolean).join(", ")),
    element("p", smallBowelShare(frame)),
    element("p", sentences(originOf(finding), lesions.length > 1 && `Labelled ${labelsInWords(lesions)}.`), "quiet"),
    ...commentField(commentKeys(finding), "Comment on this finding"),
  ]);
  return element("li", [reportPicture(frame), text]);
}

function howMuchWasReviewed() {
  const count = (...words) => data.findings.filter((one) => words.includes(verdict(one))).length;
  const added = unlisted.filter((one) => one.isAdded).length;
  const missed = checked().filter((frame) => !isNormal(labelOf(frame))).length;
  const labelled = checked().length ? `${checked().length}, ${missed} of them as a lesion` : "none";
  const total = counted(data.frameCount, "frame");
  return [
    `The model listed ${counted(data.findings.length, "finding")}: ${count("accepted", "relabelled")} accepted, ` +
      `${count("rejected")} rejected, ${count("undecided")} undecided.`,
    added && `The reader added ${counted(added, "finding")}.`,
    notShown(),
    data.hasPictures && `Of the examination's ${total}, the reader's screen showed ${seen.size.toLocaleString("en")}.`,
    !data.hasPictures && `The page had no picture of the examination's ${total}.`,
    checks.length &&
      `Of ${counted(checks.length, "unflagged frame")} offered as a check, the reader labelled ${labelled}.`,
  ].filter(Boolean);
}

function landmarks() {
  if (sections().length === 0) return [element("p", "No organ was placed, so there are no transit times.")];
  const colon = data.organs.find((organ) => organ.key === "colon");
  const reached = colon && (startOf(colon) ? "The colon was reached." : "The colon was not seen to be reached.");
  const caveat = "“At least”: the recording begins or ends in that organ, so its transit time is unknown.";
  return [transitTable(), element("p", sentences(reached, caveat))];
}

function reportWarnings() {
  const isOverruled = data.organs.some((organ) => organ.key === "colon" && said.border.has(organ.name));
  const warnings = data.warnings.filter(({ kind }) => !(isOverruled && OF_THE_COLON.includes(kind)));
  const left = undecided(data.findings).length;
  const unfinished = left ? [`The review is not finished: ${counted(left, "finding")} left to decide.`] : [];
  const unprinted = data.findings.filter((one) => !hasLesion(one) && commentUnder(commentKeys(one)));
  const ranks = unprinted.map((one) => one.rank).join(", ");
  const omitted = ranks ? [`Comments on findings that were not accepted are left out: ${ranks}.`] : [];
  return [...unfinished, ...omitted, ...warnings.map((warning) => warning.text)];
}

function drawReport() {
  const items = (texts) => texts.map((text) => element("li", text));
  const accepted = allFindings().filter(hasLesion);
  accepted.sort((a, b) => decidingLabel(a).key - decidingLabel(b).key);
  $("report-title").textContent = `Examination report: ${data.title}`;
  document.documentElement.style.setProperty("--examination", `"${CSS.escape(data.title)}"`); // for each page's foot
  $("report-reader").value = reader;
  $("report-reader-printed").textContent = reader || "not given";
  $("report-date").textContent = new Date().toLocaleDateString("en-GB", { dateStyle: "long" });
  $("report-model").textContent = `${data.model}, at a threshold of ${Number(data.threshold.toPrecision(4))}`;
  $("report-comment").replaceChildren(...commentField(["examination"], "Comment on the examination"));
  $("report-warnings").replaceChildren(...items(reportWarnings()));
  $("report-reviewed").replaceChildren(...items(howMuchWasReviewed()));
  $("report-landmarks").replaceChildren(...landmarks());
  $("report-count").textContent = `Accepted findings (${accepted.length})`;
  $("report-none").hidden = accepted.length > 0;
  $("report-findings").replaceChildren(...accepted.map(reportCard));
}

function toggleReport() {
  pause();
  document.body.classList.toggle("reporting");
  if (isReporting()) drawReport();
  else draw();
  window.scrollTo(0, 0);
}

async function printReport() {
  await Promise.allSettled([...$("report").querySelectorAll("img")].map((picture) => picture.decode()));
  window.print();
}
