// Keeps the page current by fetching it again and patching in what differs. Nodes that stay are
// left alone, and with them the scroll position, a selection and whatever is being typed.
"use strict";

const INTERVAL_MS = 500;
const TYPING_MS = 150;
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
// The console may be served under a path, which the script's own address includes.
const leaving = new URL("leaving", document.currentScript.src);
let timer;
let fetching;
let lastText;

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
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

async function update(signal) {
  const response = await fetch(location.href, { signal });
  const text = await response.text();
  // A team's console then asks to sign in.
  if (response.status === 401 && response.headers.has("www-authenticate")) return location.reload();
  if (response.status === 401) {
    return showTrouble("The console was restarted. Open the address that it printed, and this page goes on.");
  }
  showTrouble("");
  if (text === lastText || !response.headers.get("content-type")?.startsWith("text/html")) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  localize(page);
  document.title = page.title;
  patch(document.body, page.body);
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
document.addEventListener("visibilitychange", () => schedule(0));
addEventListener("pagehide", () => navigator.sendBeacon(leaving));
localize(document);
schedule(INTERVAL_MS);
