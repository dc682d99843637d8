// Keys: j and k move through the rows, and an element with data-key answers to that key.

export const isTyping = (event) =>
  event.ctrlKey || event.metaKey || event.altKey ||
  event.target.matches("textarea, select, input:not([type=range], [type=checkbox])");

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.matches("textarea")) event.target.blur();
  if (isTyping(event)) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(event.target);
  const arrows = at < 0 ? {} : { ArrowDown: 1, ArrowUp: -1 };
  const step = { j: 1, k: -1, ...arrows }[event.key];
  const target = step
    ? rows[Math.max(0, at + step)]
    : document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  target.closest("details")?.setAttribute("open", "");
  target.focus();
  // No single key gives a verdict: it only goes to the button, which Enter then presses.
  if (!step && !target.matches("input, [data-focus-only]")) target.click();
});

// On a wide screen there is room to keep the filters in sight.
if (matchMedia("(min-width: 48rem)").matches) {
  document.querySelector("details.filters")?.setAttribute("open", "");
}
