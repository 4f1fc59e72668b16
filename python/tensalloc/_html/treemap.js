// What was alive at the peak, as boxes within boxes.

const NONE = "(none)";
const holder = (site) => site.path.at(-1);
const maker = (part) => part.op ?? "(before profile)";

// Returns a function that takes the model's class off a module's path, if there is only one model.
function withinModel(parts) {
  const models = new Set(parts.map((part) => part.module?.split(".")[0]).filter(Boolean));
  // "Sequential.0" stays, since a number alone would say nothing.
  return (path) => (models.size === 1 ? path.replace(/^[^.]+\.(?=\D)/, "") : path);
}

// Returns a function from a part to the names of its boxes: ["h.3", "mlp", "c_fc"]. With `folds`,
// repeated blocks share the box "h.*". The layers of a Sequential have nothing inside, and do not.
function modulePaths(parts, folds) {
  const short = withinModel(parts);
  const pattern = (block) => block.replace(/\d+$/, "*");
  const blocks = new Set(parts.filter((part) => part.module !== part.block).map((part) => part.block));
  const counts = new Map();
  for (const block of blocks) counts.set(pattern(block), (counts.get(pattern(block)) ?? 0) + 1);
  return ({ module, block }) => {
    if (!module) return [];
    const isFolded = folds && blocks.has(block) && counts.get(pattern(block)) > 1;
    return [short(isFolded ? pattern(block) : block), ...module.slice(block.length).split(".")];
  };
}

// A grouping gives each of its rows a path of names, in which what is unknown is left out.
function groupingsOf({ sites, parts, roles }) {
  // Under a trainer one line of the user's makes everything, and the library's lines say more.
  const lines = (site) => [fileAndLine(site.library_line) ?? site.line];
  const [folded, unfolded] = [true, false].map((folds) => modulePaths(parts, folds));
  const byLabel = (name, key, inside = () => []) => ({
    name, rows: sites, isKnown: sites.some((site) => site[key]),
    path: (site) => [site[key] ?? NONE, holder(site), ...inside(site)],
  });
  return [
    {
      name: "role", rows: parts, isKnown: roles.some(saysSomething), colour: roleColour,
      path: (part) => [part.role ?? NONE, ...folded(part), maker(part)],
    },
    { name: "op", rows: sites, isKnown: true, path: (site) => [...site.path, ...lines(site)] },
    {
      name: "module", rows: parts, isKnown: parts.some((part) => part.module),
      path: (part) => [...(part.module ? unfolded(part) : [NONE]), part.role, maker(part)],
    },
    byLabel("line", "line", (site) => [fileAndLine(site.library_line)]),
    byLabel("library line", "library_line"),
    byLabel("phase", "phase", lines),
    byLabel("forward op", "forward_op"),
  ].filter((grouping) => grouping.isKnown);
}

function treeOf(rootName, { rows, path }) {
  const nodes = [];
  const addNode = (name, parent) => {
    const depth = parent ? parent.depth + 1 : 0;
    const node = { id: `n${nodes.length}`, name, parent, depth, bytes: 0, children: new Map() };
    nodes.push(node);
    parent?.children.set(name, node);
    return node;
  };
  const root = addNode(rootName, null);
  for (const row of rows) {
    let node = root;
    node.bytes += row.bytes;
    for (const name of path(row).filter(Boolean).map(brief)) {
      if (node !== root && name === node.name) continue;
      node = node.children.get(name) ?? addNode(name, node);
      node.bytes += row.bytes;
    }
  }
  return nodes;
}

// A box that only one other fills says nothing by itself, so their names share one box.
function withoutChains(nodes) {
  for (const node of [...nodes].reverse()) {
    node.names = [node.name];
    const [only] = node.children.values();
    if (node.parent && only?.bytes === node.bytes && only.children.size === 0) {
      node.names.push(...only.names);
      node.children.clear();
      only.isJoined = true;
    }
  }
  return nodes.filter((node) => !node.isJoined);
}

// The colour mixed with white.
function tint(colour, whiteness) {
  const parts = colour.match(/\w\w/g).map((hex) => parseInt(hex, 16));
  return `rgb(${parts.map((part) => Math.round(part + (255 - part) * whiteness)).join(", ")})`;
}

// A role or an op has the colour that it has in the timeline, and passes it on to what is inside.
function paint(nodes, device, grouping) {
  const holders = device.timeline.series.map((each) => brief(each.name));
  const outermost = [...nodes[0].children.values()].sort((a, b) => b.bytes - a.bytes);
  for (const node of nodes.slice(1)) {
    const ofOp = COLOURS[node.names.map((name) => holders.indexOf(name)).find((at) => at >= 0)];
    if (grouping.name === "op") {
      node.colour = ofOp ?? node.parent.colour;
    } else if (node.depth > 1) {
      node.colour = node.parent.colour;
    } else if (node.name !== NONE) {
      node.colour = grouping.colour?.(node.name) ?? COLOURS[outermost.indexOf(node)];
    }
    node.shade = node.colour && node.colour === node.parent.colour ? node.parent.shade + 1 : 0;
  }
  return nodes.map((node) => (node.parent ?
    tint(node.colour ?? (node.children.size ? PALE : GREY), 1 - 0.7 ** node.shade) : "#fff"));
}

function showTreemap(device, grouping) {
  const nodes = withoutChains(treeOf(device.name, grouping));
  const [root] = nodes;
  const label = (node) => (node.children.size ?
    `<b>${chartText(node.name)}</b>  ${size(node.bytes)}` :
    [...node.names.slice(0, 2).map((name) => chartText(name, 40)), size(node.bytes)].join("<br>"));
  plot("treemap", [{
    type: "treemap",
    branchvalues: "total",
    ids: nodes.map((node) => node.id),
    parents: nodes.map((node) => node.parent?.id ?? ""),
    values: nodes.map((node) => node.bytes),
    labels: nodes.map(label),
    hovertext: nodes.map((node) => [
      ...node.names.map((name) => chartText(name, 120)),
      chartText(`${size(node.bytes)}, ${percent(node.bytes, root.bytes)} of the peak`),
    ].join("<br>")),
    hoverinfo: "text",
    textinfo: "label",
    textfont: { color: INK },
    maxdepth: grouping.name === "module" ? 3 : 4,
    marker: {
      colors: paint(nodes, device, grouping),
      line: { color: "#fff", width: 1 },
      pad: { t: 22, l: 3, r: 3, b: 3 },
    },
  }], { margin: { l: 0, r: 0, t: 20, b: 0 }, hovermode: "closest", showlegend: false });
}

function showTreemapSection(device) {
  byId("treemap-section").hidden = device.peak_bytes === 0;
  if (device.peak_bytes === 0) return;
  const groupings = groupingsOf(device);
  showChoices(byId("groupings"), groupings, groupings[0], (chosen) => showTreemap(device, chosen));
  showTreemap(device, groupings[0]);
}
