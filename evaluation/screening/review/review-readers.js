// Who is reading. Each name has its own log, and its own count of the frames that were on the screen.
//
// A tab keeps its reader's name over a reload. A new tab has none, so it shows nobody else's decisions.
"use strict";

const READER = `cleanendo-reader-${data.key}`;
const SEEN = `cleanendo-seen-${data.key}-`; // each reader's name follows
let seen = new Set();

function storedSeen(name) {
  const numbersIn = ([first, last]) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
  return new Set(read("localStorage", SEEN + name, (runs) => runs.flatMap(numbersIn)));
}

function noteSeen() {
  view.since = performance.now();
  if (!isPictureLoaded() || seen.has(view.frame.number) || isReporting()) return;
  seen.add(view.frame.number);
  write("localStorage", SEEN + reader, runsOf(seen));
}

const namedReaders = () => storedNames(LOGS).filter((name) => name && storedLog(name).length);

function loadReader(name) {
  reader = name;
  write("sessionStorage", READER, name);
  useLog(storedLog(name));
  seen = storedSeen(name);
  $("reader").value = name;
  const names = namedReaders();
  $("readers").replaceChildren(...names.map((one) => new Option(one)));
  const invitation = `Decisions are stored for ${names.join(", ")}. To go on with yours, give your name at the top.`;
  tell("others", !name && names.length && invitation);
}

function switchReader(name) {
  loadReader(name);
  openFirst();
  say(`${name || "The reader without a name"} has ${counted(log.length, "stored decision")}.`);
  if (isReporting()) drawReport();
}

// The decisions so far go to the new name. This works in a browser that stores nothing, too.
function renameReader(name) {
  const before = { name: reader, log, seen };
  loadReader(name);
  saveLog(before.log);
  seen = before.seen;
  write("localStorage", SEEN + name, runsOf(seen));
  if ($("unsaved").hidden) {
    write("localStorage", LOGS + before.name, []);
    write("localStorage", SEEN + before.name, []);
  }
  draw();
  if (isReporting()) drawReport();
}

// A new name after some decisions may be the same reader's or another's, and only they can say.
function nameReader(typed) {
  const name = typed.trim().normalize();
  if (name === reader) return;
  if (!name || log.length === 0 || storedLog(name).length > 0) return switchReader(name);
  const under = reader ? `as ${reader}` : "without a name";
  $("whose-question").textContent = `${name}, are the decisions that were made so far, ${under}, yours?`;
  $("whose-mine").onclick = () => renameReader(name);
  $("whose-other").onclick = () => switchReader(name);
  $("whose").onclose = () => {
    $("reader").value = reader;
    $("report-reader").value = reader;
    document.activeElement.blur();
  };
  $("whose").showModal();
}

// Another tab of the same reader has decided something, or looked at a frame.
function onStorage({ key }) {
  if (key === SEEN + reader) seen = new Set([...seen, ...storedSeen(reader)]);
  if (key !== LOGS + reader) return;
  useLog(storedLog(reader));
  draw();
  if (isReporting()) drawReport();
}
