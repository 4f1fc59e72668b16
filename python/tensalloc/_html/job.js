// A job's processes, and its ranks.

// A helper that ended before it was measured, such as `ldconfig`, would be an empty row.
const wasMeasured = (process) => process.is_traced || process.peak_pss_bytes > 0;

// Without the program's folder, which would be most of the line.
const shortCommand = (command) => command.replace(/^\S*\//, "");

function showJobHistory({ history, processes }) {
  byId("job-history").hidden = history.bytes.length < 2 || history.series.length < 2;
  if (byId("job-history").hidden) return;
  const along = timeScale(history.time_ns.at(-1), "time since the job began");
  const scale = byteScale(highestOf(history.bytes));
  const series = history.series.map(({ pid, bytes }, index) => {
    const rank = processes.find((each) => each.pid === pid)?.rank ?? null;
    return { name: rank === null ? `process ${pid}` : `rank ${rank}`, bytes, colour: COLOURS[index] };
  });
  const x = history.time_ns.map(along.of);
  plot("job-history", stack(scale, x, history.bytes, series, "(all others)", "linear"), {
    xaxis: along.axis, yaxis: { ...scale.axis, title: { text: "PSS", standoff: 8 } },
  });
}

function showJob() {
  const { job } = report;
  if (!job) return;
  byId("job-section").hidden = false;
  const omitted = job.process_count - job.processes.length + (job.left_out_count ?? 0);
  byId("job-note").textContent = [
    job.peak_pss_bytes &&
      `Peak ${size(job.peak_pss_bytes)} sampled, with shared pages counted once (PSS).`,
    job.peak_shared_bytes >= 2 ** 20 && `Up to ${size(job.peak_shared_bytes)} was shared memory.`,
    omitted && `Another ${count(omitted)} processes are not listed.`,
  ].filter(Boolean).join(" ");
  showJobHistory(job);
  const charted = byId("job-history").hidden ? [] : job.history.series.map((each) => each.pid);
  showTable(byId("processes"), [
    { ...textColumn("command", "command"), colour: ({ pid }) => COLOURS[charted.indexOf(pid)] },
    idColumn("pid", "pid"), idColumn("parent", "parent"), idColumn("rank", "rank"),
    sizeColumn("GPU peak", "peak_gpu_bytes"), sizeColumn("tracked peak", "peak_bytes"),
    sizeColumn("PSS", "peak_pss_bytes"), sizeColumn("copied", "copied_bytes"),
  ], job.processes.filter(wasMeasured).map((each) => ({
    ...each,
    command: shorten(shortCommand(each.command), 160),
    peak_bytes: each.is_traced ? each.peak_bytes : null,
  })));
  const others = job.leaks.filter((leak) => leak.pid !== job.worst_pid);
  showTable(byId("job-leaks"), [idColumn("leaks in", "pid"), ...LEAK_COLUMNS],
    others.map(withRetainers), "growth_bytes");
}

function showRanks() {
  if (!report.ranks) return;
  byId("ranks-section").hidden = false;
  const kinds = Object.keys(report.ranks[0].peak_bytes);
  showTable(byId("ranks"), [
    textColumn("trace", "trace"), countColumn("rank", "rank"), countColumn("steps", "step_count"),
    ...kinds.map((kind) => sizeColumn(`${kind} peak`, kind)),
  ], report.ranks.map((rank) => ({ ...rank, ...rank.peak_bytes })));
  byId("differences-part").hidden = report.rank_differences.length === 0;
  showTable(byId("differences"), [
    textColumn("op", "name"), textColumn("device", "device"), textColumn("figure", "figure"),
    sizeColumn("least", "least_bytes"), textColumn("in", "least_in"),
    sizeColumn("most", "most_bytes"), textColumn("in", "most_in"),
  ], report.rank_differences);
}

// Whose memory the rest of the page is about, if there are others.
function describeSubject() {
  const { job, rank, ranks } = report;
  const who = rank !== null ? `Rank ${rank}` : job?.worst_pid ? `Process ${job.worst_pid}` : "";
  if (ranks) return `${who || ranks[0].trace}, the worst of ${count(ranks.length)}`;
  const measured = job ? job.process_count - job.processes.filter((p) => !wasMeasured(p)).length : 1;
  if (who && measured > 1) return `${who}, the worst of ${count(measured)}`;
  return rank !== null ? who : "";
}
