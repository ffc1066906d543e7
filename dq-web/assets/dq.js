// Every page works without this. It adds local times, the theme, refreshes, and errors beside their forms.
"use strict";

const REFRESH_MS = 2000;
const $ = (id) => document.getElementById(id);

// Preferences

const THEMES = ["auto", "light", "dark"];
const preferences = { theme: "auto", zone: "local" };

function applyPreferences(change) {
  Object.assign(preferences, change);
  document.documentElement.dataset.theme = preferences.theme;
}

function changePreference(change) {
  applyPreferences(change);
  showTools();
  showTimes(document);
  localStorage.setItem("dq", JSON.stringify(preferences));
}

try {
  applyPreferences(JSON.parse(localStorage.getItem("dq")));
} catch {
  // The browser blocks storage, so the defaults hold.
}

// Times

/** The store's clock less the browser's. */
let skew = 0;
const distances = new Intl.RelativeTimeFormat("en", { style: "narrow", numeric: "always" });
const formats = new Map();

function format(time, options) {
  const all = { ...options, hourCycle: "h23", timeZone: preferences.zone === "utc" ? "UTC" : undefined };
  const key = JSON.stringify(all);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, all));
  return formats.get(key).format(time);
}

function distance(time) {
  const seconds = (time - Date.now() - skew) / 1000;
  const units = [[172800, 86400, "day"], [7200, 3600, "hour"], [120, 60, "minute"], [0.5, 1, "second"]];
  const unit = units.find(([least]) => Math.abs(seconds) >= least);
  return unit ? distances.format(Math.round(seconds / unit[1]), unit[2]) : "now";
}

function describeTime(time, style) {
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
  const date = { year: "numeric", month: "short", day: "numeric" };
  const full = format(time, { ...date, ...clock, fractionalSecondDigits: 3, timeZoneName: "short" });
  if (style === "full") return [`${full} (${distance(time)})`, full];
  if (style === "relative") return [distance(time), full];
  const isSame = (fields) => format(time, fields) === format(Date.now() + skew, fields);
  const day = isSame(date) ? {} : { ...date, year: isSame({ year: "numeric" }) ? undefined : "numeric" };
  return [format(time, { ...day, ...clock, second: time.getSeconds() || isSame(date) ? "2-digit" : undefined }), full];
}

function showTimes(root, selector = "time") {
  for (const element of root.querySelectorAll(selector)) {
    const [text, full] = describeTime(new Date(element.dateTime), element.dataset.style);
    element.title = `${full}\n${element.dateTime}`;
    if (element.textContent !== text && !isSelected(element)) element.textContent = text;
  }
}

/** Only where the browser can keep every digit of a number. */
function indentPayloads(root) {
  for (const element of JSON.rawJSON ? root.querySelectorAll("[data-json]") : []) {
    const keep = (_, value, { source }) => (source === undefined ? value : JSON.rawJSON(source));
    try {
      element.textContent = JSON.stringify(JSON.parse(element.textContent, keep), null, 2);
    } catch {
      // It is not JSON, and stays as it is.
    }
  }
}

// Refreshes

let isPaused = false;
let isHeld = false;

const isLive = () => "refreshes" in document.body.dataset;
const keysOf = (region) => JSON.stringify([...region.querySelectorAll("[data-key]")].map((one) => one.dataset.key));

function isSelected(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

/** Whether an update would take away a selection, or move a row or a button that the reader points at or is on. */
function wouldDisturb(region, fresh) {
  const isPointedAt = matchMedia("(hover: hover)").matches && region.querySelector("[data-key]:hover");
  const isInUse = isPointedAt || region.querySelector(":focus-visible");
  return isSelected(region) || Boolean(isInUse && keysOf(region) !== keysOf(fresh));
}

/** Changes only what differs, so that focus and scroll positions stay. */
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, at) => (olds[at] ? update(olds[at], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

async function load(url, options) {
  const response = await fetch(url, options);
  return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
}

function problemOf(response, page) {
  const named = page.getElementById("problem")?.textContent;
  return named ?? (response.status === 401 ? "you are logged out" : `the server answered ${response.status}`);
}

function setAlert(text) {
  Object.assign($("alert"), { textContent: text, hidden: !text });
}

async function refresh() {
  const [response, page] = await load(location.href);
  if (!response.ok) return setAlert($("failure") ? "" : `Not up to date: ${problemOf(response, page)}`);
  setAlert("");
  // A region that has gone, such as the payload of a message that is done, stays for its reader.
  const regions = [...page.querySelectorAll("[data-live]")];
  if (!regions.length || !regions.every((fresh) => $(fresh.id))) return location.reload();
  showTimes(page);
  indentPayloads(page);
  isHeld = false;
  for (const fresh of regions) {
    if (wouldDisturb($(fresh.id), fresh)) isHeld = true;
    else update($(fresh.id), fresh);
  }
  if (!isHeld) document.body.toggleAttribute("data-refreshes", "refreshes" in page.body.dataset);
}

async function keepRefreshing() {
  while (isLive()) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden || isPaused) continue;
    await refresh().catch(() => setAlert("Not up to date: the dashboard's server does not answer"));
    showTools();
  }
}

function showTools() {
  const state = !isLive() ? "Reload" : isPaused ? "Frozen" : isHeld ? "Held" : "Live";
  const titles = {
    Reload: "This page stays as it is until you reload it",
    Frozen: "Go on refreshing",
    Held: "The part that you point at, are on or have selected stays as it is",
    Live: "Stop refreshing",
  };
  Object.assign($("refresh"), { textContent: state, title: titles[state], hidden: false });
  $("refresh").dataset.state = state;
  Object.assign($("zone"), { textContent: preferences.zone === "utc" ? "UTC" : "Local time", hidden: false });
  Object.assign($("theme"), { textContent: `Theme: ${preferences.theme}`, hidden: false });
}

// Searches

let isSearching = false;

/** Each page searches only briefly, so this asks for one after another until one has a match or is the last. */
async function goOnSearching(event) {
  event.preventDefault();
  const link = event.currentTarget;
  isSearching = !isSearching;
  link.textContent = isSearching ? "Searching… Stop" : "Go on searching";
  while (isSearching) {
    const [, page] = await load(link.href).catch(() => []);
    const next = page?.querySelector("#go-on");
    if (!next || page.querySelector("tbody")) {
      isSearching = false;
      return location.assign(link.href);
    }
    link.href = next.getAttribute("href");
  }
}

// Forms

/** A refusal appears beside the form, which keeps what was typed. */
async function submit(event) {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  let problem = "the dashboard's server did not answer, so this may or may not have been done";
  try {
    const [response, page] = await load(form.getAttribute("action"), { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    problem = problemOf(response, page);
  } catch {
    // The text above says so.
  } finally {
    form.ariaBusy = null;
  }
  if (!form.matches(".fields")) return setAlert(problem);
  form.querySelector(".refusal")?.remove();
  const refusal = Object.assign(document.createElement("p"), { className: "refusal callout bad", role: "alert" });
  refusal.textContent = problem;
  form.querySelector(".actions").before(refusal);
}

document.addEventListener("DOMContentLoaded", () => {
  // A page may be some seconds old, so only a clock that is far off is corrected.
  const offset = Number(document.body.dataset.now) - Date.now();
  skew = offset > 1000 || offset < -30000 ? offset : 0;

  const url = new URL(location.href);
  if (url.searchParams.has("notice")) {
    url.searchParams.delete("notice");
    history.replaceState(null, "", url);
    setTimeout(() => $("notice")?.remove(), 6000);
  }

  $("refresh").onclick = () => {
    if (!isLive()) return location.reload();
    isPaused = !isPaused;
    showTools();
  };
  $("zone").onclick = () => changePreference({ zone: preferences.zone === "utc" ? "local" : "utc" });
  $("theme").onclick = () => changePreference({ theme: THEMES[(THEMES.indexOf(preferences.theme) + 1) % THEMES.length] });
  $("go-on")?.addEventListener("click", goOnSearching);
  document.addEventListener("submit", submit);
  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    search.focus();
  });

  showTools();
  showTimes(document);
  indentPayloads(document);
  setInterval(() => showTimes(document, "time:not([data-style=absolute])"), 1000);
  keepRefreshing();
});
