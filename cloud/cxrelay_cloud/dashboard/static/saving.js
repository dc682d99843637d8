// A change to a case is never lost in silence. A link that is followed during a save waits for the
// answer. If the user leaves in some other way, or after a refusal, the next pages say so.

const PATIENCE_MS = 20_000;
const key = `saving ${document.body.dataset.user}`;
const unsaved = JSON.parse(sessionStorage.getItem(key)) ?? {}; // by the path that the form posts to
const keep = () => sessionStorage.setItem(key, JSON.stringify(unsaved));
const caseOf = (path) => path.match(/^\/cases\/\d+/)?.[0];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
let saving;

function banner(role, ...content) {
  const line = element("p", { className: `banner ${role === "alert" ? "fault" : ""}`, role });
  line.append(...content);
  document.getElementById("main").prepend(line);
  return line;
}

function warn(path, { code, isRefused }) {
  const link = element("a", { href: caseOf(path), textContent: code });
  const dismiss = element("button", { textContent: "Dismiss" });
  const outcome = isRefused ? "was not saved" : "may not have been saved";
  const line = banner("alert", "Your change to case ", link, ` ${outcome}. `, dismiss);
  dismiss.onclick = () => {
    forget(path);
    line.remove();
  };
}

function forget(path) {
  delete unsaved[path];
  keep();
}

// The server names the form that it has just saved, as for drafts.js.
const saved = location.hash.startsWith("#saved-") && location.hash.replace("#saved-", "");
for (const [path, change] of Object.entries(unsaved)) {
  const { onward } = change;
  const isHere = caseOf(path) === caseOf(location.pathname);
  delete change.onward;
  if (isHere && path.endsWith(`/${saved}`)) {
    forget(path);
    // Once the other scripts have run, as drafts.js must drop what was saved.
    if (onward) addEventListener("DOMContentLoaded", () => location.assign(onward));
  } else if (path === location.pathname) {
    change.isRefused = "refused" in document.body.dataset; // the page itself says why
  } else {
    warn(path, change);
  }
}
keep();

document.addEventListener("submit", ({ target }) => {
  if (!target.elements.revision) return;
  const change = { code: target.closest("[data-code]").dataset.code };
  unsaved[new URL(target.action).pathname] = change;
  keep();
  saving = { change, until: performance.now() + PATIENCE_MS };
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || !saving || performance.now() > saving.until) return;
  event.preventDefault();
  if (!saving.change.onward) banner("status", "Saving your change first…");
  saving.change.onward = link.href;
  keep();
});

addEventListener("pagehide", () => (saving = null));
