// The entries of a view, their rounding and captions, and the HTML table.
const ARRAY_NAMES = ["estimate", "mcse", "n", "failedCount", "cellCount"];
const MAX_DISPLAYED_ENTRIES = 5000;

async function loadArrays(measure) {
  const planes = await decompressBytes(measure.arrays);
  const values = new Float64Array(planes.length / 8);
  const bytes = new Uint8Array(values.buffer);
  for (let i = 0; i < bytes.length; i++) bytes[i] = planes[(i % 8) * values.length + (i >> 3)];
  const size = values.length / ARRAY_NAMES.length;
  return ARRAY_NAMES.map((name, i) => [name, values.subarray(i * size, (i + 1) * size)]);
}

async function buildView(state) {
  const { measure, rows, columns, indices } = state;
  const arrays = await loadArrays(measure);
  const entries = rows.labels.map((_, row) => columns.labels.map((_, column) => {
    const offset = dimensions.reduce((total, dimension) => {
      const index = dimension === rows ? row : dimension === columns ? column : indices.get(dimension);
      return total * (dimension.labels.length + dimension.hasAverage) + index;
    }, 0);
    return Object.fromEntries(arrays.map(([name, values]) => [name, values[offset]]));
  }));
  const formatEntry = createFormatter(measure, entries.flat());
  for (const entry of entries.flat()) entry.text = formatEntry(entry);
  const others = dimensions.filter((dimension) => dimension !== rows && dimension !== columns);
  const averaged = others.filter((dimension) => indices.get(dimension) === getAverageIndex(dimension));
  const fixed = others
    .filter((dimension) => !averaged.includes(dimension))
    .map((dimension) => ({ dimension, name: dimension.name, label: dimension.labels[indices.get(dimension)] }));
  // The clauses of the report's selection that no fixed value supersedes.
  const clauses = Object.entries(selection).flatMap(
    ([name, texts]) => (fixed.some((item) => item.name === name) ? [] : texts));
  return { ...state, entries, averaged, fixed, clauses };
}

function computeMedian(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

// Like Python, round an exact tie to even; toFixed rounds it up.
function formatFixed(value, decimals) {
  const isTieAfterEven = new RegExp(`^(?=.*\\.\\d{${decimals}}50*$).*[02468]\\.?50*$`).test(value.toFixed(100));
  const text = (isTieAfterEven ? value * (1 - Number.EPSILON) : value).toFixed(decimals);
  return Number(text) === 0 ? text.replace("-", "") : text;
}

function formatSignificant(value, digits) {
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  const [mantissa, exponent] = value.toExponential(digits - 1).split("e").map(Number);
  if (exponent >= -4 && exponent < digits) return String(Number(formatFixed(value, digits - 1 - exponent)));
  return `${mantissa}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

// The rule of report/rounding.py, which depends on the entries that are shown together.
function createFormatter({ scale, isProportion }, entries) {
  const [errors, magnitudes] = ["mcse", "estimate"].map((name) =>
    entries.map((entry) => Math.abs(scale * entry[name])).filter((value) => Number.isFinite(value) && value));
  let decimals = 0;
  if (isProportion) {
    decimals = errors.length && errors.every((error) => error < 0.15) ? 2 : 1;
  } else if (magnitudes.length) {
    const magnitude = computeMedian(magnitudes);
    const step = errors.length ? Math.max(computeMedian(errors), magnitude * 1e-5) : magnitude / 100;
    decimals = Math.min(Math.max(1 - Math.floor(Math.log10(step)), 0), 6);
  }
  return (entry) => {
    const [estimate, error] = [scale * entry.estimate, scale * entry.mcse];
    if (Number.isNaN(estimate)) return "–";
    const size = Math.max(Math.abs(estimate), error || 0);
    const isFixed = isProportion || size === 0 || (10 ** (1 - decimals) <= size && size < 1e9);
    const formatNumber = (value, digits) => (isFixed ? formatFixed(value, decimals) : formatSignificant(value, digits));
    return formatNumber(estimate, 3) + (Number.isNaN(error) ? "" : ` (${formatNumber(error, 2)})`);
  };
}

const formatHeading = ({ name }, label) => (["", "estimator"].includes(name) ? label : `${name} = ${label}`);
const formatCounts = ({ n, failedCount }) => `n = ${n}${failedCount ? `, ${failedCount} failed` : ""}`;

function formatCaption({ measure, fixed, averaged, clauses }) {
  const listValues = ({ name, labels }) => `${name} (${labels.length <= 8 ? labels.join(", ") : `${labels.length} values`})`;
  const inputs = measure.inputs.map(([name, value]) => `${name} = ${value}`);
  return [
    measure.quantity[0].toUpperCase() + measure.quantity.slice(1),
    fixed.length ? ` at ${fixed.map(({ name, label }) => `${name} = ${label}`).join(", ")}` : "",
    averaged.length ? `, averaged over ${averaged.map(listValues).join(", ")}` : "",
    inputs.length ? `; ${inputs.join(", ")}` : "",
    clauses.length ? `; selection ${clauses.join(", ")}` : "",
  ].join("");
}

function formatNotes({ entries, averaged }) {
  const notes = ["Monte Carlo standard errors in brackets."];
  if (!averaged.length) return notes[0];
  notes.push("Cells have equal weight, standard errors respect their pairing by replication, and n is their minimum.");
  const present = entries.flat().filter(({ cellCount }) => cellCount);
  const gridSize = averaged.reduce((size, { labels }) => size * labels.length, 1);
  const minCount = present.reduce((count, { cellCount }) => Math.min(count, cellCount), gridSize);
  if (minCount < gridSize) {
    notes.push(`Some averages cover only ${minCount} of these ${gridSize} cells: the others are excluded or do not produce the metric.`);
  }
  if (present.some(({ n }) => !n)) notes.push("An average is left blank while one of its cells has no result.");
  return notes.join(" ");
}

function drawTable(view) {
  const { measure, rows, columns, entries } = view;
  const table = getElement("results");
  table.replaceChildren();
  const header = appendElement(appendElement(table, "thead"), "tr");
  const headings = columns.labels.slice(0, MAX_DISPLAYED_ENTRIES).map((label) => formatHeading(columns, label));
  for (const text of [rows.name, ...headings]) appendElement(header, "th", text, { scope: "col" });
  const body = appendElement(table, "tbody");
  const rowCount = Math.floor(MAX_DISPLAYED_ENTRIES / headings.length);
  entries.slice(0, rowCount).forEach((rowEntries, row) => {
    const rowElement = appendElement(body, "tr");
    appendElement(rowElement, "th", rows.labels[row], { scope: "row" });
    for (const entry of rowEntries.slice(0, headings.length)) {
      const cell = appendElement(rowElement, "td");
      appendElement(cell, "span", entry.text);
      appendElement(cell, "br");
      appendElement(cell, "small", entry.cellCount ? formatCounts(entry) : "no such result");
    }
  });
  const isTruncated = entries.length * columns.labels.length > MAX_DISPLAYED_ENTRIES;
  const truncation = isTruncated ? ` The table stops at ${MAX_DISPLAYED_ENTRIES} entries; the downloads have all.` : "";
  getElement("caption").textContent = formatCaption(view);
  getElement("description").textContent = measure.description && `${measure.metric}: ${measure.description}`;
  getElement("notes").textContent = formatNotes(view) + truncation;
}
