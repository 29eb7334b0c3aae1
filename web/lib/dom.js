// Pages are described as trees of tags, and render() changes the document only where it differs, so a
// refresh keeps focus, selection and scroll. Strings become text nodes; nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";

/** What each element was last drawn from. @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/**
 * Describes an element. Props are attributes, except `key` (its identity among its siblings), `on...`
 * (handlers), `vars` (CSS custom properties) and `draw` (called with the element after each render).
 * @param {string} selector a tag's name and any classes, such as "button.primary"
 * @param {[Tag["props"], ...Content[]] | Content[]} parts its props, if it has any, and its content
 * @returns {Tag}
 */
export function h(selector, ...parts) {
  const [props, ...content] = /** @type {[Tag["props"], ...Content[]]} */ (
    isProps(parts[0]) ? parts : [{}, ...parts]
  );
  const [name, ...classes] = selector.split(".");
  const className = [...classes, props.class].filter(Boolean).join(" ");
  return { name, props: { ...props, class: className || null }, children: flatten(content) };
}

/** @param {Tag["props"] | Content} value */
function isProps(value) {
  return value instanceof Object && !Array.isArray(value) && !("children" in value);
}

/** What is absent leaves an empty string, so that its siblings keep their places.
 * @param {Content} content @returns {Tag["children"]} */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content === false || content == null) return [""];
  return [typeof content === "object" ? content : inert(String(content))];
}

/** Characters that reorder the text after them are spelled out as %XX, as the gateway does in usage.
 * @param {string} text */
const inert = (text) => text.replace(/[\u2028-\u202e\u2066-\u2069]/g, encodeURIComponent);

/** @param {Tag | string | undefined} child @param {number} index */
function identity(child, index) {
  if (typeof child !== "object") return `#${index}`;
  return child.props.key === undefined ? `${child.name}#${index}` : `${child.name}=${child.props.key}`;
}

/** @param {Element} parent @param {Tag | string} child */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode(child);
  const isSvg = child.name === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.name) : document.createElement(child.name);
}

/** @param {HTMLElement} element @param {string} name @param {any} value */
function setProp(element, name, value) {
  if (name === "key" || name === "draw") return;
  if (name === "vars") {
    for (const [variable, setting] of Object.entries(value ?? {}))
      element.style.setProperty(`--${variable}`, setting);
  } else if (name.startsWith("on")) {
    Reflect.set(element, name, value);
  } else if (name === "value" && element.matches("input, select")) {
    if (element !== document.activeElement) Reflect.set(element, name, value ?? "");
  } else if (value === false || value == null) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : inert(String(value)));
  }
}

/** @param {Node} node @param {Tag | string} child */
function update(node, child) {
  if (typeof child === "string") {
    if (node.nodeValue !== child) node.nodeValue = child;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, child);
  render(element, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (before[name] !== child.props[name]) setProp(element, name, child.props[name]);
  }
  if (child.props.draw) queueMicrotask(() => child.props.draw(element));
}

/** Makes `content` the children of `parent`. @param {Element} parent @param {Content} content */
export function render(parent, content) {
  const children = flatten(content);
  const spare = new Map(
    [...parent.childNodes].map((node, index) => [identity(drawn.get(node), index), node]),
  );
  const nodes = children.map((child, index) => {
    const node = spare.get(identity(child, index));
    spare.delete(identity(child, index));
    return node ?? create(parent, child);
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();

  nodes.forEach((node, index) => {
    // A node that is moved loses the focus, so its siblings move around it instead.
    if (!node.contains(document.activeElement)) {
      if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    } else {
      while (parent.childNodes[index] !== node) parent.append(parent.childNodes[index]);
    }
  });
  nodes.forEach((node, index) => update(node, children[index]));
}

/** An element that the page is known to have. @param {string} selector @param {ParentNode} [within] */
export function find(selector, within = document) {
  return /** @type {HTMLElement} */ (within.querySelector(selector));
}
