// Helps with the forms of web runs. They all work without it.
const MAX_FORM_BYTES = 1024 * 1024; // as in pages.py

function selectLine(field, number) {
  const lines = field.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((length, line) => length + line.length + 1, 0);
  field.focus();
  field.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
  field.scrollTop = (number - 2) * parseFloat(getComputedStyle(field).lineHeight);
}

// A problem goes once its field is edited. Those of other lines stay, unless their numbers have moved.
function forgetProblems(field) {
  const lines = field.value.split("\n");
  const sent = field.defaultValue?.split("\n") ?? [];
  for (const problem of document.querySelectorAll(`[data-field="${field.name}"]`)) {
    const index = problem.querySelector("[data-line]")?.dataset.line - 1;
    if (Number.isNaN(index) || lines[index] !== sent[index]) problem.remove();
  }
  if (!document.querySelector(`[data-field="${field.name}"]`)) field.removeAttribute("aria-invalid");
  document.querySelector(".run-problems:not(:has(li))")?.remove();
}

// The server cannot give back a form that is too large for it to read.
function checkSize(form) {
  const size = new URLSearchParams(new FormData(form)).toString().length;
  const lineEnds = form.seeds.value.split("\n").length * "%0D".length;
  const isTooLarge = size + lineEnds > MAX_FORM_BYTES;
  form.seeds.setCustomValidity(isTooLarge ? "That is over 1 MB. Use crawlerd crawl --seeds-file for so many." : "");
}

document.addEventListener("click", (event) => {
  const line = event.target.closest("[data-line]")?.dataset.line;
  if (!line) return;
  event.preventDefault();
  selectLine(document.getElementById("seeds"), Number(line));
});

document.addEventListener("input", (event) => {
  forgetProblems(event.target);
  if (event.target.form?.seeds) checkSize(event.target.form);
});
