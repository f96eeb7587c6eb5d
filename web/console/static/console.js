// Keeps the parts marked data-live up to date. Every page works without it.
const PERIOD_MS = 2000;

function isInUse(part) {
  const selection = getSelection();
  return part.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(part, true));
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const newer = fresh.getElementById(part.id);
    if (newer && !newer.isEqualNode(part) && !isInUse(part)) part.replaceWith(newer);
  }
}

async function keepFresh() {
  if (!document.hidden) document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  setTimeout(keepFresh, PERIOD_MS);
}

if (document.querySelector("[data-live]")) setTimeout(keepFresh, PERIOD_MS);
