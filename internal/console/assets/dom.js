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
// Of the handlers it carries over only onclick.
export const update = (element, ...children) => patchChildren(element, h('div', {}, children));

function patchChildren(element, model) {
  const old = [...element.childNodes];
  const wanted = [...model.childNodes];
  wanted.forEach((node, i) => (old[i] ? patch(old[i], node) : element.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

function patch(node, model) {
  if (node.nodeName !== model.nodeName) {
    node.replaceWith(model);
  } else if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
  } else {
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    node.onclick = model.onclick;
    patchChildren(node, model);
  }
}
