// A device's memory over time, and step by step.

// ---- What the timeline is stacked by, and what runs along it ----

function stackingsOf({ timeline }) {
  const byOp = {
    name: "by op", rest: "(all others)",
    series: timeline.series.map((holder, index) => ({ ...holder, colour: COLOURS[index] })),
  };
  const byRole = {
    name: "by role", rest: "other",
    series: inRoleOrder(timeline.roles).map((role) => ({ ...role, colour: roleColour(role.name) })),
  };
  return timeline.roles.some(saysSomething) ? [byRole, byOp] : [byOp];
}

// Each has `pick`, which takes its part of a column, and places points and the ends of steps.
function axesOf({ timeline, step_ends: ends }) {
  const pointsOnly = (column) => column.filter((_, at) => !timeline.is_reading[at]);
  const title = `allocations and frees${report.duration_ns ? "" : " (no times were recorded)"}`;
  const events = {
    name: "events", pick: pointsOnly, x: pointsOnly(timeline.event),
    stepEnds: ends.map((end) => end.event),
    axis: { title: { text: title }, ticks: "outside", showgrid: false, zeroline: false, hoverformat: ",d" },
  };
  if (!report.duration_ns) return [events];
  const scale = timeScale(report.duration_ns, "time");
  // plotly would merge the points of one instant as it stacks them.
  let last = -1;
  const x = timeline.time_ns.map((ns) => scale.of(last = Math.max(ns, last * (1 + 1e-12) + 1)));
  const stepEnds = ends.map((end) => scale.of(end.time_ns));
  return [{ name: "clock", pick: (column) => column, x, stepEnds, axis: scale.axis }, events];
}

// ---- Step marks ----

const PIXELS_BETWEEN_MARKS = 14;
const PIXELS_FOR_A_LETTER = 7;

// The marks of every 1st, 2nd, 5th, 10th ... step: the closest that mostly leave `room` between them.
// In a long run an entry stands for many steps, so a mark may be a little past the round number.
function spaced(marks, room) {
  for (let power = 1; ; power *= 10) {
    for (const stride of [power, 2 * power, 5 * power]) {
      const kept = marks.filter((mark) => mark.step - mark.step % stride > mark.stepBefore);
      const gaps = kept.slice(1).map((mark, at) => mark.pixel - kept[at].pixel);
      if (gaps.filter((gap) => gap < room).length > gaps.length / 2) continue;
      let last = -Infinity;
      return (kept.length ? kept : marks.slice(-1)).filter((mark) => {
        const fits = mark.pixel - last >= room;
        last = fits ? mark.pixel : last;
        return fits;
      });
    }
  }
}

// A line at the end of a step, with its number just before it. They suit the part that is in view.
function markSteps(chart, device, { stepEnds }) {
  const [from, to] = chart.layout.xaxis.range;
  const width = chart.querySelector(".nsewdrag").width.baseVal.value;
  const marks = stepEnds.map((x, index) => ({
    x, pixel: width * (x - from) / (to - from),
    step: device.step_ends[index].step, stepBefore: device.step_ends[index - 1]?.step ?? 0,
  })).filter(({ x }) => from <= x && x <= to);
  if (marks.length === 0) return { shapes: [], annotations: [] };
  const room = PIXELS_FOR_A_LETTER * (count(marks.at(-1).step).length + 1);
  const areMany = marks.length * PIXELS_BETWEEN_MARKS > width / 2;
  const shown = spaced(marks, areMany ? Math.max(room, 50) : Math.max(room, PIXELS_BETWEEN_MARKS));
  return {
    shapes: shown.map(({ x }) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1.04,
      line: { width: 1, color: "rgba(31, 41, 51, 0.3)" },
    })),
    annotations: shown.map(({ x, step }, at) => ({
      x, yref: "paper", y: 1, xanchor: "right", yanchor: "bottom", showarrow: false,
      name: "step", text: `${at ? "" : "step "}${count(step)}`, font: { size: 11, color: "#616e7c" },
    })),
  };
}

// ---- The charts ----

function peakLabel(device, x, bytes, scale, [from, to]) {
  const at = bytes.indexOf(device.peak_bytes);
  if (at < 0) return [];
  const isLate = x[at] - from > (to - from) / 4;
  return [{
    x: x[at], y: scale.of(device.peak_bytes), ax: isLate ? -24 : 24, ay: -12, arrowhead: 2,
    xanchor: isLate ? "right" : "left", bgcolor: "rgba(255, 255, 255, 0.85)",
    name: "peak", text: `<b>peak ${size(device.peak_bytes)}</b>`,
  }];
}

function showTimeline(device, stacking, along) {
  const { x, pick } = along;
  const [bytes, step, rss, reserved] = ["bytes", "step", "rss_bytes", "reserved_bytes"].map(
    (key) => device.timeline[key] && pick(device.timeline[key]));
  const highestRss = device.name === "cpu" ? highestOf(rss) : 0;
  // A framework's libraries would flatten a small model's tensors, so RSS may get its own axis.
  const isRssApart = highestRss > 3 * device.peak_bytes;
  const highest =
    Math.max(device.peak_reserved_bytes ?? device.peak_bytes, isRssApart ? 0 : highestRss);
  const scale = byteScale(highest);
  const series = stacking.series.map((each) => ({ ...each, bytes: pick(each.bytes) }));
  const traces = stack(scale, x, bytes, series, stacking.rest, "hv");
  traces.push(scale.line("live", x, bytes, {
    showlegend: false, line: { width: 0.5, color: INK, shape: "hv" }, customdata: step,
    hovertemplate: report.step_count ? "%{text} in step %{customdata}" : "%{text}",
  }));
  const above = { line: { width: 1.5, color: INK, shape: "hv" } };
  if (reserved) traces.push(scale.line("reserved", x, reserved, above));

  const layout = {
    margin: { l: 64, r: 12, t: 24, b: 40 },
    xaxis: { ...along.axis },
    yaxis: { ...scale.axis, range: [0, 1.1 * scale.of(highest || 1)] },
  };
  if (highestRss) {
    const rssScale = isRssApart ? byteScale(highestRss) : scale;
    traces.push(rssScale.line("process RSS", x, rss, {
      yaxis: isRssApart ? "y2" : "y", line: { width: 1.2, color: "#b3413d", shape: "hv" },
    }));
    if (isRssApart) {
      layout.yaxis.domain = [0.24, 1];
      layout.yaxis2 = { ...rssScale.axis, domain: [0, 0.18], nticks: 3 };
      layout.xaxis.anchor = "y2";
    }
  }
  plot("timeline", traces, layout);

  const chart = byId("timeline");
  const annotate = () => {
    const { shapes, annotations } = markSteps(chart, device, along);
    const [from, to] = chart.layout.xaxis.range;
    const margin = (x.at(-1) - x[0]) / 100;
    byId("zoom-note").textContent = from > x[0] + margin || to < x.at(-1) - margin ?
      "This is a part of the run. Double-click to see all of it." : "Drag to zoom.";
    Plotly.relayout(chart, {
      shapes, annotations: [...annotations, ...peakLabel(device, x, bytes, scale, [from, to])],
    });
  };
  annotate();
  chart.on("plotly_relayout", (change) => "shapes" in change || annotate());
}

// Imports and downloads can take most of a run, and would squeeze the work into a few pixels.
// Returns the time at which the view should begin.
function endOfQuietStart({ timeline, peak_bytes: peak }) {
  const whole = report.duration_ns;
  const busy = timeline.time_ns?.[timeline.bytes.findIndex((bytes) => bytes > peak / 10)] ?? 0;
  const isWorthIt = whole >= 1e9 && busy > 0.6 * whole && report.verdict.growing.length === 0;
  return isWorthIt ? busy - Math.max(0.1 * (whole - busy), 0.002 * whole) : 0;
}

function skipQuietStart(device) {
  const start = endOfQuietStart(device);
  if (!start) return;
  const range = [start, report.duration_ns].map(timeScale(report.duration_ns).of);
  Plotly.relayout("timeline", { "xaxis.range": range });
}

function showTimelineSection(device) {
  const stackings = stackingsOf(device);
  const axes = axesOf(device);
  let [stacking, along] = [stackings[0], axes[0]];
  showChoices(byId("stackings"), stackings, stacking, (chosen) => {
    const range = [...byId("timeline").layout.xaxis.range];
    showTimeline(device, stacking = chosen, along);
    Plotly.relayout("timeline", { "xaxis.range": range });
  });
  showChoices(byId("axes"), axes, along, (chosen) => showTimeline(device, stacking, along = chosen));
  showTimeline(device, stacking, along);
  skipQuietStart(device);
}

// When the peak was first reached, or null.
function timeOfPeak({ timeline, peak_bytes: peak }) {
  return timeline.time_ns?.[timeline.bytes.indexOf(peak)] ?? null;
}

function showSteps(device) {
  byId("steps-section").hidden = device.steps.length < 2;
  if (device.steps.length < 2) return;
  const column = (key) => device.steps.map((step) => step[key]);
  const scale = byteScale(device.peak_bytes);
  const few = device.steps.length <= 60;
  const style = (colour) => ({ line: { color: colour }, mode: few ? "lines+markers" : "lines" });
  plot("steps", [
    scale.line("alive at its end", column("step"), column("live_bytes"), style("#8794a3")),
    scale.line("peak", column("step"), column("peak_bytes"), {
      ...style("#2f5d9e"),
      customdata: column("peak_op").map((names) => chartText(names[0] ?? "(no op)")),
      hovertemplate: "%{text} in %{customdata}",
    }),
    ...(device.peak_reserved_bytes === null ? [] :
      [scale.line("reserved", column("step"), column("peak_reserved_bytes"), style(INK))]),
  ], {
    xaxis: { title: { text: "step" }, tickformat: ",d", dtick: report.step_count < 12 ? 1 : null },
    yaxis: scale.axis,
  });
}
