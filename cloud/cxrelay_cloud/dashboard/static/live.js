// The server says only that something changed. The page then fetches itself again and swaps the
// parts marked data-live, so nothing is missed after a gap and nothing is drawn twice.

const connection = document.getElementById("connection");
const parts = [...document.querySelectorAll("[data-live]")];
const shown = new Map(parts.map((part) => [part, part.innerHTML]));
let refreshing = false;
let stale = false;

function showConnection(live) {
  connection.textContent = live ? "Live" : "Not connected: new cases will not appear";
  connection.className = live ? "live" : "offline";
}

async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement.id;
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (fresh.innerHTML === shown.get(part)) continue;
    shown.set(part, fresh.innerHTML);
    part.replaceChildren(...fresh.childNodes);
  }
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function onChange(event) {
  showConnection(event.data === "live");
  stale = true;
  if (refreshing) return;
  refreshing = true;
  try {
    while (stale) {
      stale = false;
      await refresh();
    }
  } catch {
    showConnection(false);
  } finally {
    refreshing = false;
  }
}

// A browser allows six connections to a server, so a tab out of sight gives its stream up.
let events;
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource("/events");
  events.onmessage = onChange;
  events.onerror = () => showConnection(false);
}
document.addEventListener("visibilitychange", listen);
listen();
