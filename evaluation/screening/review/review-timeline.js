// The timeline: the organs, a lane of scores for each class, and which frame a click on them means.
"use strict";

const timeline = data.timeline;
const share = (number) => (number - timeline.start) / timeline.length;
const laneRows = timeline.lanes.map(() => element("div", "", "lane"));
const UNLISTED_COLOURS = { all: "#414c5e", leftOut: "#aab3c0" }; // review.css has the second in the legend

function drawLane(canvas, lane, current) {
  const scale = window.devicePixelRatio;
  const width = (canvas.width = Math.round(canvas.clientWidth * scale));
  const height = (canvas.height = Math.round(canvas.clientHeight * scale));
  const pen = canvas.getContext("2d");
  const room = height - 6 * scale; // the findings' marks stand above
  const across = (part, thickness) => Math.max(0, Math.min(Math.floor(part * width), width - thickness));

  // Every bin is at least two pixels wide and the findings come last, so a peak of one frame shows.
  const binWidth = Math.ceil(Math.max(2 * scale, width / lane.all.length));
  for (const layer of ["all", "leftOut", "listed"]) {
    pen.fillStyle = UNLISTED_COLOURS[layer] ?? colour(lane.name);
    lane[layer].forEach((percent, bin) => {
      const rise = Math.max(layer === "all" ? 0 : 3 * scale, (percent / 100) * room);
      if (percent) pen.fillRect(across(bin / lane.all.length, binWidth), height - rise, binWidth, rise);
    });
  }
  pen.fillStyle = "#ffffff30";
  pen.fillRect(0, height - timeline.threshold * room, width, 1);

  for (const one of data.findings.filter((other) => other.name === lane.name)) {
    const span = (share(one.last + 1) - share(one.first)) * width - scale; // less a gap, as findings may touch
    const thickness = Math.max(4 * scale, span);
    const left = across(share((one.first + one.last + 1) / 2) - thickness / 2 / width, thickness);
    pen.fillStyle = decisionOn(one) ? "#5b687d" : "#ffffff";
    pen.fillRect(left, 0, thickness, 4 * scale);
    if (one === current) {
      pen.fillStyle = "#ffffff40";
      pen.fillRect(left - 3 * scale, 0, thickness + 6 * scale, height);
    }
  }
}

function drawTimeline(current) {
  laneRows.forEach((row, index) => drawLane(row.firstChild, timeline.lanes[index], current));
}

// The frame on the page that is nearest to a click, with its finding and how many frames away it is.
function nearestFrame(event) {
  const box = $("lanes").getBoundingClientRect();
  const perPixel = timeline.length / box.width;
  const clicked = timeline.start + (event.clientX - box.left) * perPixel - 0.5;
  const isUnderPointer = (index) => {
    const { top, bottom } = laneRows[index].getBoundingClientRect();
    return top <= event.clientY && event.clientY <= bottom;
  };
  const classes = timeline.lanes.filter((_, index) => isUnderPointer(index)).map((lane) => lane.name);
  const choices = data.findings.flatMap((finding) =>
    finding.frames.map((frame) => ({ finding, frame, away: Math.abs(frame.number - clicked) })),
  );
  // In a long examination, a pixel holds many frames. Of those, the clicked class's highest is meant.
  const least = choices.reduce((away, choice) => Math.min(away, choice.away), Infinity);
  const near = choices.filter((choice) => choice.away <= least + (perPixel > 1 ? 2 * perPixel : 0));
  const merit = ({ finding, frame }) => 4 * frame.own + 2 * classes.includes(finding.name) + frame.score;
  const best = near.reduce((a, b) => (merit(b) > merit(a) ? b : a));
  return { ...best, isFar: least > Math.max(1, 5 * perPixel) };
}

function buildTimeline() {
  for (const { organ, first, last } of timeline.sections) {
    const band = element("span", organ);
    band.title = `${organ}: frames ${first} to ${last}`;
    band.style.left = `${100 * share(first)}%`;
    band.style.right = `${100 * (1 - share(last + 1))}%`;
    $("sections").append(band);
  }
  laneRows.forEach((row, index) => row.append(element("canvas"), element("span", timeline.lanes[index].name)));
  $("lanes").append(...laneRows, Object.assign(element("i"), { id: "cursor" }));
  $("lanes").style.setProperty("--height", `${Math.max(16, Math.min(48, 84 / laneRows.length))}px`);
  $("timeline").style.setProperty("--letters", Math.max(...timeline.lanes.map((lane) => lane.name.length)));
  $("axis").append(...timeline.ticks.map((tick) => element("span", when(tick))));
  $("legend").hidden = data.leftOut === 0;
}
