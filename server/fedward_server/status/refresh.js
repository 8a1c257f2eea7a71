// Keeps the page current without reloading it, and says so when it cannot.
const period = 1000 * document.currentScript.dataset.seconds;
const unreachable = document.getElementById("unreachable");

// Changes only what differs, and leaves alone what the reader has selected.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const children = [...fresh.childNodes];
  const isAlike = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (isAlike && shown.childNodes.length === children.length) {
    [...shown.childNodes].forEach((child, index) => update(child, children[index]));
  } else if (getSelection().isCollapsed || !getSelection().containsNode(shown, true)) {
    shown.replaceWith(fresh);
  }
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(period) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A warning must show even while the whole page is selected.
    const [warnings, fresh] = [document, page].map((each) => each.getElementById("warnings"));
    if (!warnings.isEqualNode(fresh)) warnings.replaceChildren(...fresh.childNodes);
    for (const id of ["as-of", "sites", "studies"]) {
      update(document.getElementById(id), page.getElementById(id));
    }
    unreachable.hidden = true;
  } catch {
    unreachable.hidden = false;
  }
  setTimeout(refresh, period);
}

setTimeout(refresh, period);
