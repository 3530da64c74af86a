// Build a tab when it is first opened. Gradio only puts off mounting a hidden tab: it still makes a reactive node for
// each of its components, twice, and fetches their scripts. This takes those tabs out of the page's configuration, and
// hands each one to Gradio's own steps later. ui/delivery.py runs it before Gradio starts. Without it, as under a plain
// `launch()`, the page is the same, only slower.

/**
 * @param {LayoutNode} node
 * @returns {LayoutNode[]}
 */
const descendants = (node) => (node.children ?? []).flatMap((child) => [child, ...descendants(child)]);

/**
 * Select the tab that the address names, and empty the others. Give the layout of each that was emptied, by its id.
 * @param {GradioConfig} config
 * @param {Map<number, GradioComponent>} components
 */
function setTabsAside(config, components) {
  const page = config.page[""];
  const propsOf = (/** @type {LayoutNode} */ { id }) => components.get(id)?.props ?? {};
  const bar = descendants(page.layout).find(({ id }) => components.get(id)?.type === "tabs");
  const tabs = bar?.children ?? [];
  const named = new URLSearchParams(location.search).get("tab");
  const first = tabs.find((tab) => propsOf(tab).id === named && propsOf(tab).visible) ?? tabs[0];
  if (bar) propsOf(bar).selected = propsOf(first).id;

  /** @type {Map<number, LayoutNode>} */
  const aside = new Map();
  for (const tab of tabs.filter((one) => one !== first)) {
    aside.set(tab.id, { ...tab });
    tab.children = [];
  }
  const left = new Set([...aside.values()].flatMap(descendants).map(({ id }) => id));
  page.components = page.components.filter((id) => !left.has(id));
  return aside;
}

/**
 * @param {any} AppTree Gradio's class, which holds the page's components
 * @param {GradioConfig} config
 */
export function buildTabsWhenOpened(AppTree, config) {
  const tree = AppTree.prototype;
  const { register_component: register, unregister_component: unregister, render_previously_invisible_children: reveal } = tree;
  const components = new Map(config.components.map((component) => [component.id, component]));
  const aside = setTabsAside(config, components);
  const targets = config.dependencies.flatMap((dependency) => dependency.targets);
  const fields = new Set(config.dependencies.flatMap((dependency) => dependency.inputs));
  /** @type {Map<number, any>} the nodes that have been built, by id */
  const nodes = new Map();
  /** @type {Map<number, {write: unknown, read: () => Promise<unknown>}>} those that are on the page */
  const mounted = new Map();

  /** @param {any} root */
  function index(root) {
    for (const node of descendants(root)) nodes.set(node.id, node);
  }

  /**
   * Make the nodes of a tab that was set aside.
   * @param {any} app Gradio's tree
   * @param {LayoutNode} layout
   */
  function build(app, layout) {
    const { root } = app;
    app.postprocess(app.traverse(layout, (/** @type {LayoutNode} */ node) => app.create_node(node, components, false, app.reactive_formatter)));
    const { children } = app.root; // where that step leaves its result
    app.root = root;
    index(root);
    nodes.get(layout.id).children = children;
    index(nodes.get(layout.id));
  }

  /**
   * Copy the value of each field within a node into that field's own node.
   * @param {number} id
   */
  async function keepValues(id) {
    for (const { id: field } of descendants(nodes.get(id))) {
      const shown = fields.has(field) && /** @type {any} */ (await mounted.get(field)?.read());
      if (shown) nodes.get(field).props.props.value = shown.value;
    }
  }

  /**
   * @this {any}
   * @param {number} id of a tab that is being opened, or of an accordion
   */
  tree.render_previously_invisible_children = async function (id) {
    const layout = aside.get(id);
    aside.delete(id);
    if (layout) build(this, layout);
    if (!nodes.size) index(this.root);
    // A frame after it shows them, Gradio gives the fields their nodes' values again, which would undo an edit.
    const keep = () => keepValues(id);
    addEventListener("input", keep);
    try {
      await reveal.call(this, id);
    } finally {
      removeEventListener("input", keep);
    }
  };

  // Each event reads all of a panel's fields, and Gradio would search its whole tree for every one.
  tree.get_state = async function (/** @type {number} */ id) {
    if (!nodes.size) index(this.root);
    const node = nodes.get(id);
    return mounted.get(id)?.read() ?? (node ? { value: node.props.props.value } : null);
  };
  tree.register_component = function (/** @type {number} */ id, /** @type {unknown} */ write, /** @type {() => Promise<unknown>} */ read) {
    mounted.set(id, { write, read });
    register.call(this, id, write, read);
  };
  tree.unregister_component = function (/** @type {number} */ id, /** @type {unknown} */ write) {
    if (!write || mounted.get(id)?.write === write) mounted.delete(id);
    unregister.call(this, id, write);
  };

  // Gradio's own reads every event's targets through reactive proxies, for every component.
  tree.find_attached_events = (/** @type {any} */ node) => {
    node.props.shared_props.attached_events = targets.filter(([id]) => id === node.id).map(([, event]) => event);
    return node;
  };

  // This is for an app whose source is edited while it runs, but Gradio also calls it just after it has made the tree.
  tree.reload = () => {};
}
