// A view as CSV, LaTeX, an image, and the command that prints the same table.
const latexEscapes = new Map(escapes.latex);
const csvEscapes = new Map(escapes.csv);
const escapeLatex = (text) => [...text].map((c) => latexEscapes.get(c) ?? c).join("").replace(/-(?=-)/g, "-{}");
const quoteArgument = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function formatCommand({ measure, rows, columns, fixed, clauses }) {
  const needsClause = ({ dimension, name }) => dimension.labels.length > 1 || Object.hasOwn(selection, name);
  // A label's leading "=" would otherwise be parsed as part of the operator.
  const formatClause = ({ name, label }) => `${name}${label.startsWith("=") ? "==" : "="}${label}`;
  const where = [...clauses, ...fixed.filter(needsClause).map(formatClause)];
  const options = Object.entries({ metric: measure.metric, statistic: measure.statistic, rows: rows.name, columns: columns.name })
    .filter(([, value]) => value);
  if (store === null) {
    const keywords = [...options, ["where", where]].map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    return `sbou_dist.table(${["cube", ...keywords, ...measure.options.map(({ python }) => python)].join(", ")})`;
  }
  return [
    "sbou", "table", store.startsWith("-") ? `./${store}` : store,
    ...options.flatMap(([name, value]) => [`--${name}`, value]),
    ...where.flatMap((clause) => ["--where", clause]),
    ...measure.options.flatMap((option) => option.arguments),
  ].map(quoteArgument).join(" ");
}

function formatCsvField(value) {
  if (typeof value === "number") return Number.isNaN(value) ? "" : String(value).replace("Infinity", "inf");
  const text = csvEscapes.get(value) ?? value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function formatCsv({ measure, rows, columns, entries, fixed, averaged, clauses }) {
  const context = [
    ["metric", measure.metric],
    ["statistic", measure.statistic],
    ...measure.inputs,
    ...(averaged.length ? [["averaged_over", averaged.map(({ name }) => name).join(";")]] : []),
    ...(clauses.length ? [["selection", clauses.join(";")]] : []),
  ];
  const shown = dimensions.filter((dimension) => !averaged.includes(dimension));
  const reserved = [...context.map(([name]) => name), "estimate", "mcse", "n", "failed"];
  const header = [];
  for (const dimension of shown) {
    // As in `sbou table`, a dimension whose name is reserved, such as n, gets trailing underscores.
    const others = shown.filter((other) => other !== dimension).map(({ name }) => name);
    let name = dimension.name;
    while ([...reserved, ...header, ...others].includes(name)) name += "_";
    header.push(name);
  }
  const records = entries.flatMap((rowEntries, row) => rowEntries.map(({ estimate, mcse, n, failedCount }, column) => {
    const labels = shown.map((dimension) => fixed.find((item) => item.dimension === dimension)?.label
      ?? dimension.labels[dimension === rows ? row : column]);
    return [...labels, ...context.map(([, value]) => value), estimate, mcse, n, failedCount];
  }));
  return [[...header, ...reserved], ...records].map((record) => `${record.map(formatCsvField).join(",")}\n`).join("");
}

function formatLatex(view) {
  const { rows, columns, entries } = view;
  const counts = new Set(entries.flat().filter(({ cellCount }) => cellCount).map(formatCounts));
  const formatEntry = (entry) => {
    const text = entry.text.replace(/^-/, "$$-$$").replace("–", "--");
    return entry.cellCount && counts.size > 1 ? `${text} {\\scriptsize ${formatCounts(entry)}}` : text;
  };
  const formatRow = (cells) => `${cells.join(" & ")} \\\\`;
  const commonCount = counts.size === 1 ? ` In each entry, ${[...counts][0]}.` : "";
  return [
    "\\begin{table}",
    "\\centering",
    `\\caption{${escapeLatex(`${formatCaption(view)}. ${formatNotes(view)}${commonCount}`)}}`,
    `\\begin{tabular}{l${"r".repeat(columns.labels.length)}}`,
    "\\hline",
    formatRow([rows.name, ...columns.labels.map((label) => formatHeading(columns, label))].map(escapeLatex)),
    "\\hline",
    ...entries.map((rowEntries, row) => formatRow([escapeLatex(rows.labels[row]), ...rowEntries.map(formatEntry)])),
    "\\hline",
    "\\end{tabular}",
    "\\end{table}\n",
  ].join("\n");
}

// The image has the same size in any window, and carries its caption and legend.
async function renderImage(view, format) {
  const { data, layout } = buildFigure(view, 60);
  const text = wrapText(`${formatCaption(view)}. ${formatChartNotes(view)}`, 100);
  const top = 30 + 18 * text.split("<br>").length;
  const title = { text, font: { size: 13 }, x: 0, y: 1, yanchor: "top", pad: { t: 22, l: 10 } };
  const figure = { data, layout: { ...layout, template: CHART_TEMPLATE, title, margin: { t: top } }, config: CHART_CONFIG };
  const options = { format, width: 800, height: layout.height + top, scale: format === "png" ? 2 : 1 };
  const content = await Plotly.toImage(figure, { ...options, imageDataOnly: true });
  return format === "png" ? Uint8Array.from(atob(content), (character) => character.charCodeAt(0)) : content;
}

function formatFileStem({ measure, rows, columns, fixed, averaged }) {
  const parts = [
    measure.statistic, measure.metric, ...[rows, columns].filter(({ name }) => name).map(({ name }) => `by-${name}`),
    ...fixed.map(({ name, label }) => `${name}=${label}`), ...averaged.map(({ name }) => `avg-${name}`),
  ];
  return parts.join("_").replace(/[^\w=.-]+/g, "-").slice(0, 150);
}

const DOWNLOADS = [
  { id: "csv", label: "CSV", extension: "csv", render: formatCsv },
  { id: "latex", label: "LaTeX", extension: "tex", render: formatLatex },
  { id: "svg", label: "SVG", extension: "svg", render: (view) => renderImage(view, "svg") },
  { id: "png", label: "PNG", extension: "png", render: (view) => renderImage(view, "png") },
  { id: "command", label: "Command", extension: store === null ? "py" : "sh", render: (view) => `${formatCommand(view)}\n` },
];

async function downloadView(view, { extension, render }) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await render(view)], { type: "application/octet-stream" }));
  link.download = `${formatFileStem(view)}.${extension}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
