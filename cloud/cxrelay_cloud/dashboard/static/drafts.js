// What someone has typed on a case's page, and their view of the film, outlive a save of another
// form, an error and a new login. They stay in this tab alone, and go when it closes.

const { draft } = document.querySelector("[data-draft]").dataset;
const drafts = JSON.parse(sessionStorage.getItem(draft)) ?? {};
const keep = () => sessionStorage.setItem(draft, JSON.stringify(drafts));
const keyOf = (field) => (field.type === "checkbox" ? `${field.name} ${field.value}` : field.name);
const stateOf = (field) => (field.type === "checkbox" ? "checked" : "value");

// The server names the form that it has just saved.
if (location.hash.startsWith("#saved-")) {
  delete drafts[location.hash.replace("#saved-", "")];
  keep();
  history.replaceState(null, "", location.pathname + location.search);
}

for (const form of document.querySelectorAll("form[data-keep]")) {
  const name = form.dataset.keep;
  // Only fields that were touched, so that the rest follow the case as it is now.
  for (const field of form.elements) {
    const kept = drafts[name]?.[keyOf(field)];
    if (kept === undefined) continue;
    field[stateOf(field)] = kept;
    form.closest("details")?.setAttribute("open", "");
  }
  form.addEventListener("input", ({ target }) => {
    drafts[name] = { ...drafts[name], [keyOf(target)]: target[stateOf(target)] };
    keep();
  });
  form.addEventListener("reset", () => {
    delete drafts[name];
    keep();
  });
}
