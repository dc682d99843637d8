const REFRESH_MS = 3000;

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.origin + location.pathname + location.search, {
      signal: AbortSignal.timeout(5 * REFRESH_MS),
    });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const shown of document.querySelectorAll("[data-live]")) {
      const now = fresh.getElementById(shown.id);
      if (!shown.isEqualNode(now)) shown.replaceWith(now);
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

document.getElementById("print").addEventListener("click", () => print());
setTimeout(refresh, REFRESH_MS);
