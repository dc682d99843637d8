// Zoom, window and heat map. The film and its heat map share one box, so they move as one.

import { isTyping } from "./keys.js";

const glass = document.getElementById("glass");
const form = document.querySelector(".controls");
const { zoom, heat, level, width } = form.elements;
let zoomed = 1;

function show() {
  const film = glass.querySelector("img");
  if (film?.naturalHeight) glass.style.setProperty("--aspect", film.naturalWidth / film.naturalHeight);
  // About the middle of what is in view.
  const growth = zoom.valueAsNumber / zoomed;
  const left = (glass.scrollLeft + glass.clientWidth / 2) * growth - glass.clientWidth / 2;
  const top = (glass.scrollTop + glass.clientHeight / 2) * growth - glass.clientHeight / 2;
  zoomed = zoom.valueAsNumber;
  glass.style.setProperty("--zoom", zoomed);
  glass.style.setProperty("--heat", heat.value);
  glass.scrollTo(left, top);
  for (const channel of document.querySelectorAll("#window [type=linear]")) {
    channel.setAttribute("slope", 1 / width.value);
    channel.setAttribute("intercept", 0.5 - level.value / width.value);
  }
}

function zoomBy(factor) {
  zoom.value = zoomed * factor;
  show();
}

form.addEventListener("input", show);
form.addEventListener("reset", () => setTimeout(show));
glass.addEventListener("load", show, { capture: true });
glass.addEventListener("dblclick", () => zoomBy(zoomed > 1 ? 0 : 2.5));
glass.addEventListener("pointermove", (event) => {
  if (event.buttons && event.pointerType === "mouse") glass.scrollBy(-event.movementX, -event.movementY);
});
document.addEventListener("keydown", (event) => {
  if (isTyping(event)) return;
  if (event.key === "+" || event.key === "=") zoomBy(1.25);
  if (event.key === "-") zoomBy(0.8);
  if (event.key === "h") {
    heat.value = heat.valueAsNumber ? 0 : heat.defaultValue;
    show();
  }
});
show();
