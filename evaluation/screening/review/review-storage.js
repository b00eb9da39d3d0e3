// The browser's storage, which may be switched off, full or damaged.
"use strict";

const unreadable = new Map(); // stored texts, by their names

// `storage` is "localStorage" or "sessionStorage". `parse` takes the stored value, and throws if it makes no sense.
function read(storage, name, parse) {
  let text = null;
  try {
    text = window[storage].getItem(name);
    return text === null ? undefined : parse(JSON.parse(text));
  } catch {
    if (text !== null) unreadable.set(name, text);
    $(text === null ? "unsaved" : "unreadable").hidden = false;
    return undefined;
  }
}

// A text that could not be read is put aside first, so that nothing is lost.
function write(storage, name, value) {
  try {
    if (unreadable.has(name)) window[storage].setItem(`unreadable-${Date.now()}-${name}`, unreadable.get(name));
    unreadable.delete(name);
    window[storage].setItem(name, JSON.stringify(value));
  } catch {
    $("unsaved").hidden = false;
  }
}

// What follows the prefix, in each name that has it.
function storedNames(prefix) {
  try {
    const names = Object.keys(localStorage).filter((name) => name.startsWith(prefix));
    return names.map((name) => name.slice(prefix.length));
  } catch {
    return [];
  }
}
