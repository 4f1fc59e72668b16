// The page's sections, from the top down.

// Less than this of the peak is not worth a row.
const isVisible = (bytes, peak) => bytes >= peak / 1000;

// ---- The answer ----

function showWarnings() {
  const failures = report.devices.filter((device) => device.failed_request).map(
    ({ name, failed_request: request }) =>
      `A request for ${size(request.bytes)} on ${name} failed in ${opPath(request.op)}.`);
  const empty = report.devices.length ? [] : ["Nothing was recorded."];
  byId("warnings").append(
    ...[...failures, ...report.warnings, ...empty].map((text) => element("p", text, "warning")));
}

function describePeak(device) {
  if (device.peak_bytes === 0) return "";
  const { line, library_line: libraryLine, module, phase } = device.peak_labels;
  const time = timeOfPeak(device);
  const step = device.peak_step > report.step_count ? "after the last step" :
    `in step ${count(device.peak_step)}`;
  const when = [time && `at ${duration(time)}`, report.step_count && step].filter(Boolean);
  const what = device.peak_op.length && `by ${opPath(device.peak_op)}`;
  const place = [phase, module && withinModel(device.parts)(module), line, fileAndLine(libraryLine)]
    .filter((text) => text && !device.peak_op.includes(text)).join(" · ");
  const facts = [...when, what].filter(Boolean).join(", ");
  return facts && `The peak was reached ${facts}${place && ` (${place})`}.`;
}

function showSummary(device) {
  const { job, process } = report;
  const facts = [
    [`Peak on ${device.name}`, size(device.peak_bytes)],
    device.peak_reserved_bytes !== null && ["Peak reserved", size(device.peak_reserved_bytes)],
    ["Alive at the end", size(device.live_bytes)],
    process && ["Peak RSS", size(process.peak_rss_bytes)],
    job?.peak_pss_bytes && job.process_count > 1 && ["Whole job (PSS)", size(job.peak_pss_bytes)],
    report.step_count && ["Steps", count(report.step_count)],
    report.duration_ns && ["Time", duration(report.duration_ns)],
  ];
  byId("summary").replaceChildren(...facts.filter(Boolean).map(([term, value]) => {
    const fact = element("div");
    fact.append(element("dt", term), element("dd", value));
    return fact;
  }));
  byId("peak-place").replaceChildren(...paragraphs([describePeak(device)]));
}

function showRoles({ roles, peak_bytes: peak }) {
  const shown = roles.some(saysSomething) ? roles.filter(({ bytes }) => isVisible(bytes, peak)) : [];
  byId("roles-part").hidden = shown.length === 0;
  byId("role-bar").replaceChildren(...shown.map(({ name, bytes }) => {
    const part = element("div");
    Object.assign(part.style, { flexGrow: 100 * bytes / peak, background: roleColour(name) });
    part.title = `${visible(name)}: ${count(bytes)} bytes`;
    return part;
  }));
  byId("roles").replaceChildren(...shown.map(({ name, bytes }) => {
    const item = element("li");
    item.append(swatch(roleColour(name)), element("span", name, "name"), " ",
      element("b", size(bytes)), " ", element("span", percent(bytes, peak), "faint"));
    return item;
  }));
}

// These are the text report's own sentences.
function showVerdict() {
  const { nothing_grows: isClean, growing } = report.verdict;
  byId("verdict").className = growing.length ? "bad" : isClean ? "good" : "";
  byId("verdict").append(...paragraphs(report.verdict_text));
  byId("coverage").append(...paragraphs(report.coverage_text));
}

// ---- What went wrong ----

function showFailure({ failed_request: request, out_of_memory: account }) {
  byId("failure-section").hidden = !account;
  if (!account) return;
  const place = [account.line, account.module, account.phase].filter(Boolean).join(" · ");
  byId("failure").replaceChildren(...paragraphs([
    `${size(request.bytes)} was asked for in ${opPath(request.op)}${place && ` (${place})`}.` +
      (account.count > 1 ? ` It was the last of ${count(account.count)} that failed.` : "") +
      (account.went_on ? " The program went on allocating." : ""),
    account.explanation,
  ]));
  const columns = (title) => [textColumn(title, "name"), sizeColumn("held then", "bytes")];
  showTable(byId("failure-holders"), columns("op"), account.holders);
  showTable(byId("failure-lines"), columns("line"), account.holders_by_line);
}

const LEAK_COLUMNS = [
  textColumn("made by", "name"), textColumn("line", "line"), textColumn("module", "module"),
  sizeColumn("grows by", "bytes_per_step"), textColumn("each", "unit"),
  sizeColumn("growth", "growth_bytes"), sizeColumn("alive", "live_bytes"),
  textColumn("what keeps it alive", "kept"),
];

const withRetainers = (row) =>
  ({ ...row, line: row.line === row.name ? null : row.line, kept: row.search?.summary });

function showLeaks({ leaks, garbage }) {
  byId("leaks-section").hidden = leaks.length + garbage.length === 0;
  showTable(byId("leaks"), LEAK_COLUMNS, leaks.map(withRetainers), "growth_bytes");
  showTable(byId("garbage"), [
    textColumn("garbage from", "name"), textColumn("line", "line"),
    sizeColumn("at peak", "live_at_peak_bytes"), textColumn("what keeps it alive", "kept"),
  ], garbage.map(withRetainers));
}

function showAdvice({ advice }) {
  byId("advice-section").hidden = advice.length === 0;
  showTable(byId("advice"), [
    sizeColumn("saves", "saved_bytes"), sizeColumn("new peak", "peak_bytes"),
    textColumn("change", "text"),
  ], advice, "saved_bytes");
}

// ---- The details ----

// As in the text report, each of these is shown only if it says more than the default.
function showBuffers(device) {
  const groupings = [["sources", "source", "tensor"], ["blocks", "block", "(none)"]];
  for (const [id, title, usual] of groupings) {
    const rows = device[id].some((row) => row.name !== usual) ? device[id] : [];
    showTable(byId(id), [textColumn(title, "name"), sizeColumn("at the peak", "bytes")], rows);
  }
  const largest = device.largest.filter((each) => isVisible(each.bytes * each.count, device.peak_bytes));
  const short = withinModel(device.parts);
  const isDescribed = largest.some((each) => each.name ?? each.shape ?? each.op ?? each.line);
  showTable(byId("largest"), [
    sizeColumn("size", "bytes"), countColumn("count", "count"),
    { ...textColumn("role", "role"), colour: (row) => roleColour(row.role) },
    textColumn("tensor", "name"), textColumn("shape", "shape"), textColumn("op", "op"),
    textColumn("line", "line"),
  ], isDescribed ? largest.map((each) => ({
    ...each,
    name: each.name ?? (each.module && `in ${short(each.module)}`),
    op: each.op === each.line && each.op ? null : maker(each),
    shape: `${each.dtype ?? ""}${each.shape ? `[${each.shape.join(", ")}]` : ""}`,
    line: [each.line, fileAndLine(each.library_line)].filter(Boolean).join(" · "),
  })) : [], "bytes");
  byId("largest-section").hidden = !isDescribed;
  byId("groups-section").hidden = groupings.every(([id]) => byId(id).parentElement.hidden);
}

// The engine's scope for a backward node holds the node's own, and would repeat its name.
function withoutRepeats(ops) {
  const wrapped = new Set(ops.filter((op) => brief(op.name) !== op.name).map((op) => brief(op.name)));
  return ops.filter((op) => !wrapped.has(op.name));
}

function showOps(device) {
  const ops = withoutRepeats(device.ops);
  byId("ops-section").hidden = ops.length === 0;
  const isImported = ops[0]?.peak_bytes === null;
  const fill = showTable(byId("ops"), [
    textColumn("op", "name"), countColumn("calls", "calls"), sizeColumn("total", "total_bytes"),
    sizeColumn("peak", "peak_bytes"), sizeColumn("scratch", "scratch_bytes"),
    sizeColumn("retained", "retained_bytes"),
  ], ops, isImported ? "total_bytes" : "peak_bytes");
  const search = byId("search");
  search.oninput = () => {
    const wanted = search.value.trim().toLowerCase();
    const rows = ops.filter((op) => brief(op.name).toLowerCase().includes(wanted));
    const omitted = device.op_count - device.ops.length;
    byId("ops-note").textContent = `${count(rows.length)} of ${count(ops.length)} shown.` +
      (omitted ? ` Another ${count(omitted)} are only in the JSON and CSV reports.` : "") +
      (isImported ? " A snapshot does not tell an op's calls, peak or scratch." : "");
    fill(rows);
  };
  search.oninput();
}

function showProcess() {
  byId("process-section").hidden = !report.process;
  if (!report.process) return;
  const moments = { start: "at the start", highest: "at its highest", end: "at the end" };
  showTable(byId("process"), [
    textColumn("when", "when"), sizeColumn("RSS", "rss_bytes"),
    sizeColumn("tracked", "tracked_bytes"), sizeColumn("pooled", "pooled_bytes"),
    sizeColumn("shared", "shared_bytes"), sizeColumn("files", "file_bytes"),
    sizeColumn("unseen", "unseen_bytes"),
  ], Object.entries(moments).map(([key, when]) => ({ when, ...report.process[key] })));
}

// ---- The whole ----

const DEVICE_SECTIONS = [
  showSummary, showRoles, showFailure, showLeaks, showAdvice, showBuffers, showOps,
  showTimelineSection, showTreemapSection, showSteps,
];

function showDevice(device) {
  byId("timeline-section").hidden = false;
  for (const show of DEVICE_SECTIONS) show(device);
}

// A GPU runs out before the host does, so one that was used comes first.
function inOrderOfInterest(devices) {
  const isGpu = (device) => /:\d+$/.test(device.name) && device.peak_bytes > 0;
  const hasFailed = (device) => Boolean(device.failed_request);
  const tabs = [...devices].sort((a, b) => isGpu(b) - isGpu(a));
  const [worst] = [...tabs].sort(
    (a, b) => hasFailed(b) - hasFailed(a) || isGpu(b) - isGpu(a) || b.peak_bytes - a.peak_bytes);
  return [tabs, worst];
}

byId("subject").textContent = visible(describeSubject());
showWarnings();
showVerdict();
if (report.devices.length) {
  const [tabs, worst] = inOrderOfInterest(report.devices);
  showChoices(byId("devices"), tabs, worst, showDevice);
  showDevice(worst);
}
showJob();
showRanks();
showProcess();
