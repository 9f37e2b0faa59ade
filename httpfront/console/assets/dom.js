// Makes and updates elements. A string is always a text node, so nothing here can turn it into markup.

export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// Children may nest in arrays. False, null and undefined stand for nothing, as do attributes with those values.
const present = (value) => value !== false && value != null;
const flatten = (children) => children.flat(Infinity).filter(present);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of flatten(children)) element.append(child);
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...flatten(children));

// update is fill for what refreshes itself. It alters only what differs, so focus, scrolling and selected text stay.
// An element with a data-key stands for one thing for as long as it lives. Of the handlers only onclick is carried over.
export const update = (element, ...children) => patchChildren(element, h('div', {}, children));

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ''}`;

function patchChildren(element, model) {
  const old = Map.groupBy(element.childNodes, identity);
  const wanted = [...model.childNodes].map((node) => patch(old.get(identity(node))?.shift(), node));
  for (const node of [...old.values()].flat()) node.remove();
  let next = null;
  for (const node of wanted.toReversed()) {
    // Moving an element drops its focus, so the others move around it.
    const inPlace = node.parentNode === element && (node.nextSibling === next || node.contains(document.activeElement));
    if (!inPlace) element.insertBefore(node, next);
    next = node;
  }
}

function patch(node, model) {
  if (!node) return model;
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = model.onclick;
  patchChildren(node, model);
  return node;
}
