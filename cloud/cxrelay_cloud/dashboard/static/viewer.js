// Zoom, window and heat map. The film and its heat map share one box, so they move as one.

import { isTyping } from "./keys.js";

const viewport = document.getElementById("viewport");
const form = document.querySelector(".controls");
const { zoom, heat, level, width, finding } = form.elements;
let zoomed = 1;

// On a slow link a browser keeps the old image until the new one has come. That would show one
// finding's heat under another's name, so the map is hidden meanwhile.
function showHeatMap() {
  const map = viewport.querySelector(".heat");
  if (!map) return;
  const url = new URL(map.src);
  const wanted = finding?.value ?? "";
  if ((url.searchParams.get("finding") ?? "") !== wanted) {
    url.searchParams.set("finding", wanted);
    map.src = url;
  }
  map.hidden = !map.complete || !map.naturalWidth;
  const fault = map.complete ? "The heat map did not load." : "Loading the heat map…";
  document.getElementById("heat-state").textContent = map.hidden ? fault : "";
}

function show() {
  showHeatMap();
  const film = viewport.querySelector("img");
  if (film?.naturalHeight) viewport.style.setProperty("--aspect", film.naturalWidth / film.naturalHeight);
  // About the middle of what is in view.
  const growth = zoom.valueAsNumber / zoomed;
  const left = (viewport.scrollLeft + viewport.clientWidth / 2) * growth - viewport.clientWidth / 2;
  const top = (viewport.scrollTop + viewport.clientHeight / 2) * growth - viewport.clientHeight / 2;
  zoomed = zoom.valueAsNumber;
  viewport.style.setProperty("--zoom", zoomed);
  viewport.style.setProperty("--heat", heat.value);
  viewport.scrollTo(left, top);
  for (const channel of document.querySelectorAll("#window [type=linear]")) {
    channel.setAttribute("slope", 1 / width.value);
    channel.setAttribute("intercept", 0.5 - level.value / width.value);
  }
}

// As if by hand, so that the view is drawn and kept.
function set(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
}

const zoomBy = (factor) => set(zoom, zoomed * factor);

form.addEventListener("input", show);
form.addEventListener("reset", () => setTimeout(show));
viewport.addEventListener("load", show, { capture: true });
viewport.addEventListener("error", show, { capture: true });
new MutationObserver(show).observe(viewport, { childList: true }); // a live update swapped the images
viewport.addEventListener("dblclick", () => zoomBy(zoomed > 1 ? 0 : 2.5));
viewport.addEventListener("pointermove", (event) => {
  if (event.buttons && event.pointerType === "mouse") viewport.scrollBy(-event.movementX, -event.movementY);
});
document.addEventListener("keydown", (event) => {
  if (isTyping(event)) return;
  if (event.key === "+" || event.key === "=") zoomBy(1.25);
  if (event.key === "-") zoomBy(0.8);
  if (event.key === "m" && finding) {
    set(finding, finding[(finding.selectedIndex + 1) % finding.length].value);
  }
  if (event.key === "h") set(heat, heat.valueAsNumber ? 0 : heat.defaultValue);
});
show();
