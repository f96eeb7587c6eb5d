// Keeps the parts marked data-live up to date, and says so when it cannot. Every page works without it.
(() => {
  const PERIOD_MS = 2000;
  const OVERDUE_MS = 7000;
  const TIMEOUT_MS = 15000;

  const isErrorPage = document.querySelector("[data-reload]") !== null;
  const banner = document.getElementById("unknown");
  const title = document.title;
  let updatedAt = new Date();

  // Old and new elements with the same key are matched. A row's key includes its first link or form.
  function keyOf(element) {
    const keyElement = element.matches("tr, li") ? element.querySelector("a, form") : element;
    const address = keyElement?.getAttribute("rel") ?? keyElement?.getAttribute("href") ?? keyElement?.getAttribute("action");
    return [element.tagName, element.id, element.getAttribute("name"), address].join(" ");
  }

  // Makes `old` equal to `fresh` with the nodes that it has, so that focus, typing and scrolling survive.
  function update(old, fresh) {
    if (old.isEqualNode(fresh)) return;
    updateAttributes(old, fresh);
    const matches = pairChildren(old, fresh);
    let cursor = old.firstChild;
    for (const wanted of [...fresh.childNodes]) {
      const match = matches.get(wanted);
      if (match) {
        while (cursor !== match && !(cursor instanceof Element)) cursor = removeAndGetNext(cursor);
        if (cursor === match) cursor = cursor.nextSibling;
        else old.insertBefore(match, cursor);
        update(match, wanted);
      } else if (wanted instanceof Text && cursor instanceof Text) {
        if (cursor.data !== wanted.data) cursor.data = wanted.data;
        cursor = cursor.nextSibling;
      } else {
        old.insertBefore(wanted, cursor);
      }
    }
    while (cursor) cursor = removeAndGetNext(cursor);
  }

  function updateAttributes(old, fresh) {
    const isSetByUser = (name) => name === "open" && old.matches("details");
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && !isSetByUser(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value && !isSetByUser(name)) old.setAttribute(name, value);
    }
  }

  // Maps each fresh child to the old child with the same key, and removes the old children that match none.
  function pairChildren(old, fresh) {
    const unpaired = new Map();
    for (const child of old.children) {
      const key = keyOf(child);
      unpaired.set(key, [...(unpaired.get(key) ?? []), child]);
    }
    const matches = new Map();
    for (const child of fresh.children) matches.set(child, unpaired.get(keyOf(child))?.shift());
    for (const child of [...unpaired.values()].flat()) child.remove();
    return matches;
  }

  function removeAndGetNext(node) {
    const next = node.nextSibling;
    node.remove();
    return next;
  }

  function show(page) {
    const focused = document.activeElement;
    for (const part of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (fresh) update(part, fresh);
    }
    // Moving a row takes the focus from it, so restore the focus.
    if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  }

  function setKnown() {
    updatedAt = new Date();
    banner.hidden = true;
    document.body.classList.remove("stale");
    document.title = title;
  }

  function setUnknown(why) {
    if (isErrorPage) {
      document.getElementById("refusal").textContent = why;
      return;
    }
    const cause = document.getElementById("unknown-why");
    if (!banner.hidden && cause.textContent === why) return;
    cause.textContent = why;
    document.getElementById("unknown-since").textContent = updatedAt.toLocaleString();
    banner.hidden = false;
    document.body.classList.add("stale");
    document.title = `Unknown · ${title}`;
  }

  // Returns the page as it is now, or throws an Error that says why not.
  async function fetchPage() {
    let reply, text;
    try {
      reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
      text = await reply.text();
    } catch (error) {
      throw new Error(error instanceof TypeError ? "the node cannot be reached" : "the node does not answer");
    }
    const page = new DOMParser().parseFromString(text, "text/html");
    // An error page is replaced by any reply below 500, including the sign-in page and "not found".
    if (reply.ok || (isErrorPage && reply.status < 500)) return page;
    if (reply.status === 401) throw new Error("your session has ended; reload the page to sign in");
    throw new Error(page.getElementById("refusal")?.textContent ?? `the answer was HTTP ${reply.status}`);
  }

  async function refreshLoop() {
    try {
      await untilVisible();
      const page = await fetchPage();
      if (isErrorPage) return location.reload();
      show(page);
      setKnown();
    } catch (error) {
      setUnknown(error.message);
    }
    setTimeout(refreshLoop, PERIOD_MS);
  }

  async function untilVisible() {
    if (!document.hidden) return;
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }

  // This covers a request that hangs, a tab that was hidden and a computer that slept.
  function checkAge() {
    if (document.hidden || !banner.hidden) return;
    if (Date.now() - updatedAt > OVERDUE_MS) setUnknown("the node has not answered yet");
  }

  if (isErrorPage) {
    setTimeout(refreshLoop, PERIOD_MS);
  } else if (document.querySelector("[data-live]")) {
    setTimeout(refreshLoop, PERIOD_MS);
    setInterval(checkAge, 500);
    document.addEventListener("visibilitychange", checkAge);
  }
})();
