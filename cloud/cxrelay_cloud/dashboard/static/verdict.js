// The verdict's main button says in words what the ticked boxes will save.

const form = document.querySelector("form.verdict");
const boxes = [...form.elements.findings];

function nameTheButton() {
  const isConfirming = boxes.every((box) => box.checked === "suggested" in box.dataset);
  const names = boxes.filter((box) => box.checked).map((box) => box.dataset.name);
  form.querySelector(".primary").textContent =
    `${isConfirming ? "Confirm" : "Save:"} ${names.join("; ") || "no finding"}`;
  // With nothing ticked, the main button already says "no finding".
  form.elements.label?.toggleAttribute("hidden", !names.length);
}

form.addEventListener("change", nameTheButton);
window.addEventListener("pageshow", nameTheButton); // going back restores the ticks
nameTheButton();
