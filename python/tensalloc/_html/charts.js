// What the charts share: colours, axes and stacked layers.

const INK = "#1f2933";
const GREY = "#c5cbd3";
const PALE = "#eef1f5";

// For ops, processes and whatever else has no colour of its own.
const COLOURS = [
  "#6a9fcf", "#f4a259", "#7fbf7b", "#e58384", "#a99bd1",
  "#6cc3bd", "#e6cb62", "#eba6c8", "#b8987f", "#b5d3ee",
];

// From the bottom of the timeline up, the steadiest first.
const ROLE_COLOURS = new Map([
  ["parameter", "#5b8ec4"], ["buffer", "#a5c8e8"], ["optimizer state", "#a78bc9"],
  ["gradient", "#6db56f"], ["input", "#b8987f"], ["autocast copy", "#eba6c8"],
  ["key-value cache", "#5fbfb9"], ["activation", "#f29b45"], ["temporary", "#ecd26c"],
]);
const SPARE_ROLE_COLOURS = ["#e07b7c", "#b3c95f", "#c977b8", "#8fa3ad"];
for (const { name } of report.devices.flatMap((each) => [...each.roles, ...each.timeline.roles])) {
  if (!ROLE_COLOURS.has(name) && !["other", "(none)"].includes(name)) {
    ROLE_COLOURS.set(name, SPARE_ROLE_COLOURS[ROLE_COLOURS.size % SPARE_ROLE_COLOURS.length]);
  }
}
const roleColour = (role) => ROLE_COLOURS.get(role) ?? GREY;

function inRoleOrder(roles) {
  const names = [...ROLE_COLOURS.keys(), "other", "(none)"];
  return [...roles].sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
}

// A framework that was imported and hardly used leaves only temporaries and "other".
const saysSomething = (role) => !["temporary", "other", "(none)"].includes(role.name);

const isNarrow = () => document.body.clientWidth < 760;

function plot(id, traces, layout) {
  const legend = isNarrow() ?
    { orientation: "h", y: -0.3, yanchor: "top", traceorder: "normal" } :
    { traceorder: "reversed" };
  const common = {
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    margin: { l: 64, r: 12, t: 16, b: 40 },
    hoverlabel: { namelength: -1 },
    hovermode: "x unified",
    hoverdistance: -1,
    showlegend: true,
    legend,
  };
  const config = { responsive: true, displayModeBar: false, showTips: false };
  Plotly.newPlot(id, traces, { ...common, ...layout }, config);
}

// An axis in the unit that suits `highest`, and a maker of lines for it.
function byteScale(highest) {
  const unit = unitFor(highest / 1.5);
  return {
    axis: {
      ticksuffix: ` ${unit.name}`, tickformat: ",~f", ticklabelstandoff: 6, automargin: true,
      rangemode: "tozero", fixedrange: true,
    },
    of: (bytes) => bytes / unit.bytes,
    line: (name, x, bytes, style) => ({
      name, x, y: bytes.map((each) => each / unit.bytes), text: bytes.map(size),
      mode: x.length > 1 ? "lines" : "markers", hovertemplate: "%{text}", ...style,
    }),
  };
}

function timeScale(longest, title) {
  const unit = timeUnitFor(longest);
  return {
    axis: {
      title: { text: title }, ticksuffix: ` ${unit.name}`, tickformat: ",~f", hoverformat: ",.3f",
      ticks: "outside", showgrid: false, zeroline: false, range: [0, longest / unit.ns],
    },
    of: (ns) => ns / unit.ns,
  };
}

// One layer for each series, and a grey one for what they leave of `total`.
function stack(scale, x, total, series, restName, shape) {
  const rest = total.map(
    (all, at) => Math.max(0, series.reduce((left, each) => left - each.bytes[at], all)));
  const layers = [...series, { name: restName, bytes: rest, colour: GREY }];
  return layers.filter(({ bytes }) => bytes.some(Boolean)).map(({ name, bytes, colour }) =>
    scale.line(chartText(name, 36), x, bytes, {
      stackgroup: "all", fillcolor: colour, line: { width: 0, color: colour, shape },
    }));
}

const highestOf = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
