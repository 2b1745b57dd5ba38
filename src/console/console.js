// Keeps the page current by fetching it again and patching in what differs. Nodes that stay are
// left alone, and with them the scroll position, a selection and whatever is being typed.
"use strict";

const INTERVAL_MS = 500;
const TYPING_MS = 150;
const NAVIGATION_MS = 5000;
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
// The script's own address shows the path that the console is served under, and this visit's secret
// path, to which the cookie is limited.
const base = new URL(".", document.currentScript.src).pathname;
const root = base.replace(/visit-\w+\/$/, "");
const VISIT_KEY = `visit of ${root}`;
let timer;
let fetching;
let lastText;

function localize(page) {
  for (const time of page.querySelectorAll("time")) {
    time.textContent = clock.format(new Date(time.dateTime));
  }
}

function patchText(node, text) {
  if (text.startsWith(node.data)) {
    node.appendData(text.slice(node.data.length));
  } else {
    node.data = text;
  }
}

function patchAttributes(node, wanted) {
  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType === Node.TEXT_NODE) return patchText(node, wanted.data);
  patchAttributes(node, wanted);
  const key = (child) => `${child.nodeName}#${child.id ?? ""}`;
  const newChildren = Array.from(wanted.childNodes);
  const keys = new Set(newChildren.map(key));
  Array.from(node.childNodes).filter((child) => !keys.has(key(child))).forEach((child) => child.remove());
  let next = node.firstChild;
  for (const child of newChildren) {
    let match = next;
    while (match && key(match) !== key(child)) match = match.nextSibling;
    if (!match) {
      node.insertBefore(child, next);
      continue;
    }
    // The nodes in between go, because moving the match would cost it its focus and selection.
    while (next !== match) next = removeAndGetNext(next);
    patch(match, child);
    next = match.nextSibling;
  }
  while (next) next = removeAndGetNext(next);
}

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function showTrouble(words) {
  const line = document.getElementById("connection");
  if (line.textContent !== words) line.textContent = words;
}

// Opens `page` in the visit that this browser has begun elsewhere, and returns whether there is one.
function resumeVisit(page) {
  const known = localStorage.getItem(VISIT_KEY);
  if (known === base) localStorage.removeItem(VISIT_KEY);
  if (!known || known === base) return false;
  location.replace(known + page.slice(1) + location.hash);
  return true;
}

// Live output stays at its end, unless the reader has scrolled away from there.
function followingOutput(change) {
  const outputs = () => [...document.querySelectorAll("pre.output")];
  const isAtEnd = (it) => it.scrollHeight - it.scrollTop - it.clientHeight < 24;
  const followed = new Map(outputs().map((it) => [it, it.matches(".live") && isAtEnd(it)]));
  change();
  for (const output of outputs()) {
    if (followed.get(output) ?? output.matches(".live")) output.scrollTop = output.scrollHeight;
  }
}

// Tells the console the time zone that times are shown in, and returns whether that is news to it.
function shareTimeZone() {
  const cookie = `mcp-bridge-zone=${clock.resolvedOptions().timeZone}|${-60 * new Date().getTimezoneOffset()}`;
  const isKnown = document.cookie.split("; ").includes(cookie);
  document.cookie = `${cookie}; Path=${base}; SameSite=Strict`;
  return !isKnown;
}

async function update(signal) {
  const response = await fetch(location.href, { signal });
  const text = await response.text();
  // A team's console then asks to sign in.
  if (response.status === 401 && response.headers.has("www-authenticate")) return location.reload();
  if (response.status === 401) {
    if (resumeVisit(location.href.slice(location.origin.length + base.length - 1))) return;
    return showTrouble("The console was restarted. Open the address that it printed, and this page goes on.");
  }
  showTrouble("");
  if (text === lastText || !response.headers.get("content-type")?.startsWith("text/html")) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  localize(page);
  document.title = page.title;
  followingOutput(() => patch(document.body, page.body));
  lastText = text;
}

async function refresh() {
  fetching?.abort();
  const own = (fetching = new AbortController());
  const began = performance.now();
  try {
    await update(AbortSignal.any([own.signal, AbortSignal.timeout(10_000)]));
  } catch {
    if (own.signal.aborted) return;
    showTrouble("The connection to the console is lost. Trying again…");
  }
  // A page that is slow to make, such as a search of long logs, is fetched less often.
  schedule(Math.min(5000, Math.max(INTERVAL_MS, 2 * (performance.now() - began))));
}

function schedule(delay) {
  if (document.body.classList.contains("still")) return;
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function applyFilters(event) {
  const form = event.target.closest("#filters");
  if (!form) return;
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  fetching?.abort();
  schedule(TYPING_MS);
}

// A refresh that found the person signed out would reload the page, and so cancel the form's request.
function pauseForNavigation(event) {
  if (event.defaultPrevented) return;
  fetching?.abort();
  schedule(NAVIGATION_MS);
}

// A plan's unticked writes are kept in the address, so that they outlast paging and filtering.
function noteTick({ target }) {
  if (!target.matches("#writes [type=checkbox]")) return;
  const fields = document.querySelectorAll("[name=except]");
  const numbers = new Set(fields[0].value.split(",").filter(Boolean));
  numbers[target.checked ? "delete" : "add"](target.name);
  const except = [...numbers].join(",");
  const withExcept = (address) => {
    const url = new URL(address);
    url.searchParams.set("except", except);
    return url.search;
  };
  for (const field of fields) field.value = except;
  for (const link of document.querySelectorAll("#writes a")) link.href = withExcept(link.href);
  history.replaceState(null, "", withExcept(location.href));
  fetching?.abort();
  lastText = undefined;
  schedule(0);
}

document.addEventListener("change", noteTick);
document.addEventListener("input", applyFilters);
document.addEventListener("submit", applyFilters);
document.addEventListener("submit", pauseForNavigation);
document.addEventListener("visibilitychange", () => schedule(0));
if (document.body.classList.contains("signed-out")) {
  if (document.body.dataset.next) resumeVisit(document.body.dataset.next);
} else {
  if (base !== root) localStorage.setItem(VISIT_KEY, base);
  addEventListener("pagehide", () => navigator.sendBeacon(`${base}leaving`));
  localize(document);
  for (const output of document.querySelectorAll("pre.live")) output.scrollTop = output.scrollHeight;
  schedule(shareTimeZone() ? 0 : INTERVAL_MS);
}
