// The server says only that something changed. The page then fetches itself again and swaps the
// parts marked data-live, so nothing is missed after a gap and nothing is drawn twice.

const SILENCE_MS = 45_000; // three of the server's pulses
const AGEING_MS = 60_000; // waiting times grow, and devices fall silent, with no event
const RETRY_MS = 2_000;
const { about, source } = document.body.dataset;
const parts = [...document.querySelectorAll("[data-live]")];
// A form's nonce is new each time, which is no change.
const contentOf = (part) => part.innerHTML.replaceAll(/name="nonce" value=".*?"/g, "");
const shown = new Map(parts.map((part) => [part, contentOf(part)]));
const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
let events, silence, nextLook, isHeard, isLooking, isStale;

function localiseTimes() {
  for (const time of document.querySelectorAll("time")) {
    time.textContent = local.format(new Date(time.dateTime));
  }
}

function showConnection(fault) {
  const connection = document.getElementById("connection");
  const banner = document.getElementById("lost");
  connection.textContent = fault ? "Not live" : "Live";
  connection.className = fault ? "offline" : "live";
  if (fault && banner.textContent !== fault) banner.textContent = fault;
  banner.hidden = !fault;
}

const LOST = "The live connection is lost, so this page may be out of date. It catches up by itself.";

// Nothing stays of a case that was erased, or that the user may no longer see.
function showGone(page) {
  const draft = document.querySelector("[data-draft]")?.dataset.draft;
  if (draft) sessionStorage.removeItem(draft);
  document.title = page.title;
  document.getElementById("main").replaceWith(page.getElementById("main"));
  parts.length = 0;
}

async function swapParts() {
  if (!parts.length) return;
  const response = await fetch(source || location.href, { signal: AbortSignal.timeout(SILENCE_MS) });
  if (response.redirected) return "Your session has ended. Reload the page to log in.";
  if (!response.ok && response.status !== 404) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) return showGone(page);
  const focused = document.activeElement.id;
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (contentOf(fresh) === shown.get(part)) continue;
    shown.set(part, contentOf(fresh));
    part.replaceChildren(...fresh.childNodes);
  }
  localiseTimes();
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function look() {
  isStale = true;
  if (isLooking || document.hidden) return;
  isLooking = true;
  let wait = AGEING_MS;
  try {
    while (isStale) {
      isStale = false;
      showConnection((await swapParts()) ?? (isHeard ? null : LOST));
    }
  } catch {
    showConnection(LOST);
    wait = RETRY_MS;
  }
  isLooking = false;
  clearTimeout(nextLook);
  nextLook = setTimeout(look, wait);
}

function listenAgainIn(milliseconds) {
  clearTimeout(silence);
  silence = setTimeout(() => {
    isHeard = false;
    showConnection(LOST);
    listen();
  }, milliseconds);
}

// A browser allows six connections to a server, so a tab out of sight gives its stream up.
function listen() {
  events?.close();
  clearTimeout(silence);
  if (document.hidden) return;
  events = new EventSource(`/events?about=${about}`);
  listenAgainIn(SILENCE_MS);
  events.addEventListener("pulse", () => listenAgainIn(SILENCE_MS));
  events.onmessage = (event) => {
    isHeard = event.data === "live";
    look();
  };
  events.onerror = () => {
    isHeard = false;
    events.close(); // the browser itself gives up after a proxy's error page
    look();
    clearTimeout(silence);
    silence = setTimeout(listen, RETRY_MS);
  };
}

localiseTimes();
if (about) {
  document.addEventListener("visibilitychange", listen);
  listen();
}
