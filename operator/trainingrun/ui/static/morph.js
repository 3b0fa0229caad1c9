// Makes an element equal to a newly rendered one while keeping its nodes, and so focus, scrolling and typing.
// Children are matched by id, or else by position. What is marked data-keep belongs to a script.

export function morph(present, wanted) {
  if (present.nodeType !== Node.ELEMENT_NODE) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  if (present.hasAttribute("data-keep") || present.isEqualNode(wanted)) return;
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  // A list that is open would close.
  if (present !== document.activeElement || !present.matches("select")) morphChildren(present, wanted);
}

function morphChildren(present, wanted) {
  const wantedIds = new Set([...wanted.children].map((child) => child.id));
  const byId = new Map();
  for (const child of [...present.children].filter((each) => each.id)) {
    if (wantedIds.has(child.id)) byId.set(child.id, child);
    else child.remove();
  }
  let next = present.firstChild;
  for (const child of [...wanted.childNodes]) {
    const match = child.id ? byId.get(child.id) : next && !next.id && next;
    if (!match || match.nodeName !== child.nodeName) {
      present.insertBefore(child, next);
      continue;
    }
    // What lies between is dropped or placed later, so that the match itself never moves and keeps its focus.
    while (next && next !== match && match.parentNode === present) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (match === next) next = next.nextSibling;
    else present.insertBefore(match, next);
    morph(match, child);
  }
  while (next) {
    const left = next;
    next = next.nextSibling;
    left.remove();
  }
}
