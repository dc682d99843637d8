// The page fetches itself again and swaps what has changed. The row under the pointer stays where
// it is, so that a click never lands on another patient.

const REFRESH_MS = 3000;
const sources = new WeakMap(); // each part as the device sent it, before anyone typed into it
const above = document.querySelector("#above button");
let pointer;

function remember(root) {
  for (const part of root.querySelectorAll("[data-live], [data-live] > *")) sources.set(part, part.outerHTML);
}

function carryOver(old, fresh) {
  const details = fresh.querySelector("details");
  if (!details || !old?.querySelector("details")?.open) return fresh;
  details.open = true;
  details.querySelector("[name=specimen]").value = old.querySelector("[name=specimen]").value;
  return fresh;
}

function swap(shown, fresh) {
  if (sources.get(shown) === sources.get(fresh)) return;
  sources.set(shown, sources.get(fresh));
  const rows = new Map([...shown.querySelectorAll(":scope > article")].map((row) => [row.id, row]));
  const wanted = [...fresh.childNodes].map((node) => {
    if (!node.id) return node;
    const old = rows.get(node.id);
    return old && sources.get(old) === sources.get(node) ? old : carryOver(old, node);
  });
  // A row that has not changed is never taken out, so it keeps the focus and a half-made click.
  for (const node of [...shown.childNodes]) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, place) => {
    if (shown.childNodes[place] !== node) shown.insertBefore(node, shown.childNodes[place] ?? null);
  });
}

function holdingStill(change) {
  const under = pointer && document.elementFromPoint(pointer.x, pointer.y);
  const row = under?.closest("article");
  const top = row?.getBoundingClientRect().top;
  change();
  const moved = row && document.getElementById(row.id)?.getBoundingClientRect().top - top;
  if (!moved) return;
  // Room at both ends, as a short page cannot scroll.
  const { style } = document.documentElement;
  const lacking = Math.max(0, -moved - scrollY);
  const to = scrollY + moved + lacking;
  style.paddingTop = `${(parseFloat(style.paddingTop) || 0) + lacking}px`;
  style.minHeight = `${to + innerHeight}px`;
  scrollTo(0, to);
  if (moved > 0) above.hidden = false;
}

function nameWhatIsAbove() {
  const alerts = document.querySelectorAll("#attention article");
  const isOutOfSight = alerts.length && alerts[0].getBoundingClientRect().top < 0;
  above.textContent = isOutOfSight ? `Needs attention: ${alerts.length}` : "New results above";
  if (isOutOfSight || !scrollY) above.hidden = !isOutOfSight;
}

async function refresh() {
  let fresh;
  try {
    const response = await fetch(location.origin + location.pathname + location.search, {
      signal: AbortSignal.timeout(5 * REFRESH_MS),
    });
    if (response.ok) fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // The notice below says so.
  }
  holdingStill(() => {
    document.getElementById("stale").hidden = Boolean(fresh);
    if (!fresh) return;
    remember(fresh);
    for (const shown of document.querySelectorAll("[data-live]")) swap(shown, fresh.getElementById(shown.id));
  });
  nameWhatIsAbove();
  setTimeout(refresh, REFRESH_MS);
}

document.getElementById("print")?.addEventListener("click", () => print());
if (above) {
  remember(document);
  addEventListener("pointermove", (event) => (pointer = { x: event.clientX, y: event.clientY }));
  addEventListener("scroll", nameWhatIsAbove);
  document.documentElement.addEventListener("pointerleave", () => (pointer = null));
  above.addEventListener("click", () => {
    Object.assign(document.documentElement.style, { paddingTop: "", minHeight: "" });
    scrollTo(0, 0);
  });
  // After a form, the page comes back at the same patient. After an acknowledgement, at the top.
  addEventListener("submit", ({ target }) => {
    const row = target.closest("#exams article");
    if (row) target.action = `${target.action.split("#")[0]}#${row.id}`;
  });
  setTimeout(refresh, REFRESH_MS);
}
