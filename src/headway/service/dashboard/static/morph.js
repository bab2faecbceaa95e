// Makes the page match a newer copy of itself, keeping focus, selection, scroll and whatever was typed.

export function morph(current, fresh) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== fresh.nodeValue) current.nodeValue = fresh.nodeValue;
    return;
  }
  if (current.isEqualNode(fresh)) return;
  const followsItsEnd = current.matches(".log") && isScrolledToEnd(current);
  copyAttributes(current, fresh);
  morphChildren(current, fresh);
  if (followsItsEnd) current.scrollTop = current.scrollHeight;
}

function copyAttributes(current, fresh) {
  for (const name of new Set([...current.getAttributeNames(), ...fresh.getAttributeNames()])) {
    // These are the reader's to change.
    if (name === "open" || name === "aria-busy") continue;
    const value = fresh.getAttribute(name);
    if (value === null) current.removeAttribute(name);
    else if (value !== current.getAttribute(name)) current.setAttribute(name, value);
  }
}

function morphChildren(current, fresh) {
  const wantedIds = new Set([...fresh.children].map(idOf));
  for (const child of [...current.children]) {
    if (idOf(child) && !wantedIds.has(idOf(child))) child.remove();
  }
  let next = current.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    // Moving an element would take its focus away, so what stands before its match is dropped instead.
    const match = findMatch(next, wanted);
    if (!match) {
      current.insertBefore(wanted, next);
      continue;
    }
    removeBetween(next, match);
    next = match.nextSibling;
    morph(match, wanted);
  }
  removeBetween(next, null);
}

function findMatch(first, wanted) {
  for (let node = first; node; node = node.nextSibling) {
    if (node.nodeName === wanted.nodeName && idOf(node) === idOf(wanted)) return node;
    if (!idOf(wanted) && (node.nodeType === Node.ELEMENT_NODE || wanted.nodeType !== Node.ELEMENT_NODE)) break;
  }
  return null;
}

function removeBetween(first, end) {
  for (let node = first; node !== end; ) {
    const gone = node;
    node = node.nextSibling;
    gone.remove();
  }
}

const idOf = (node) => node.getAttribute?.("id") ?? null;
const isScrolledToEnd = (element) => element.scrollHeight - element.scrollTop - element.clientHeight < 8;
