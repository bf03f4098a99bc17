// The Plotly figure of a view: one curve for each column of the table.
const DASH_PATTERNS = ["solid", "dash", "dot"];
const MAX_CURVES = 24;
const Z_95 = 1.96;
const ERROR_BAR_NOTE = `Bars are ±${Z_95} Monte Carlo standard errors.`;

const getChartAxes = ({ rows, columns, entries }) => (rows === NO_DIMENSION
  ? { axis: columns, hue: rows, curves: entries }
  : { axis: rows, hue: columns, curves: columns.labels.map((_, column) => entries.map((row) => row[column])) });
const canUseLogScale = ({ rows, columns }) => (rows === NO_DIMENSION ? columns : rows).numbers?.every((x) => x > 0) ?? false;
const hasEstimate = ({ estimate }) => Number.isFinite(estimate);
const listDrawableCurves = (curves) => [...curves.entries()].filter(([, entries]) => entries.some(hasEstimate));

function wrapText(text, width) {
  const lines = text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{1,${width}}`, "gu")) ?? [""];
  return lines.map(escapeMarkup).join("<br>");
}

function buildXAxis(axis, isLogarithmic) {
  const title = { text: escapeMarkup(axis.name) };
  const ticktext = axis.labels.map((label) => wrapText(label, 18));
  if (!axis.numbers) {
    const stride = Math.ceil(axis.labels.length / 20);
    const tickvals = [...axis.labels.keys()].filter((index) => index % stride === 0);
    const range = [-0.5, axis.labels.length - 0.5];
    return { title, range, zeroline: false, tickvals, ticktext: tickvals.map((index) => ticktext[index]) };
  }
  const positions = axis.numbers.map((x) => (isLogarithmic ? Math.log(x) : x)).sort((a, b) => a - b);
  const minGap = (positions.at(-1) - positions[0]) / 8;
  const canLabelValues = positions.every((x, i) => i === 0 || x - positions[i - 1] >= minGap);
  const ticks = canLabelValues ? { tickvals: axis.numbers, ticktext } : {};
  return { title, type: isLogarithmic ? "log" : "linear", zeroline: false, ...ticks };
}

// Fit the axis to the bars, but never beyond the bounds of a proportion.
function computeRange(points, [lower, upper]) {
  const min = points.reduce((value, { y, below }) => Math.min(value, y - below), Infinity);
  const max = points.reduce((value, { y, above }) => Math.max(value, y + above), -Infinity);
  const padding = 0.06 * (max - min || Math.abs(max) || 1);
  return [Math.max(min - padding, lower), Math.min(max + padding, upper)];
}

function buildFigure(view, legendWidth) {
  const { measure } = view;
  const { axis, hue, curves } = getChartAxes(view);
  const estimates = curves.flat().filter(hasEstimate).map(({ estimate }) => estimate);
  const bounds = [
    measure.isProportion && estimates.every((value) => value >= 0) ? 0 : -Infinity,
    measure.isProportion && estimates.every((value) => value <= 1) ? measure.scale : Infinity,
  ];
  const allPoints = [];
  const data = listDrawableCurves(curves).slice(0, MAX_CURVES).map(([curve, entries]) => {
    const points = entries.map((entry, i) => {
      // A null leaves a gap in the line.
      const y = hasEstimate(entry) ? measure.scale * entry.estimate : null;
      const halfWidth = Number.isFinite(entry.mcse) ? Z_95 * measure.scale * entry.mcse : 0;
      const [below, above] = [Math.min(halfWidth, y - bounds[0]), Math.min(halfWidth, bounds[1] - y)];
      const names = [formatHeading(hue, hue.labels[curve]), formatHeading(axis, axis.labels[i])];
      const text = [...names, entry.text].filter(Boolean).map(escapeMarkup).join("<br>");
      return { x: axis.numbers?.[i] ?? i, y, below, above, text };
    }).sort((a, b) => a.x - b.x);
    allPoints.push(points.filter(({ y }) => y !== null));
    const getValues = (key) => points.map((point) => point[key]);
    return {
      name: wrapText(formatHeading(hue, hue.labels[curve]), legendWidth),
      mode: axis.numbers ? "lines+markers" : "markers",
      // Unordered categories get no line, so the markers are offset to keep their bars apart.
      x: getValues("x").map((x) => (axis.numbers ? x : x + 0.5 * ((curve + 0.5) / curves.length - 0.5))),
      y: getValues("y"),
      error_y: { array: getValues("above"), arrayminus: getValues("below"), thickness: 1.2, width: 3 },
      hovertext: getValues("text"),
      hoverinfo: "text",
      cliponaxis: false,
      line: { color: getColour(curve), dash: DASH_PATTERNS[curve % DASH_PATTERNS.length] },
      marker: { color: getColour(curve), symbol: getSymbol(curve), size: 7 },
    };
  });
  const layout = {
    height: 380 + 12 * data.length,
    showlegend: hue !== NO_DIMENSION,
    legend: { maxheight: 0.6 },
    xaxis: buildXAxis(axis, view.isLogarithmic && canUseLogScale(view)),
    yaxis: { title: { text: wrapText(measure.quantity, 40) }, range: computeRange(allPoints.flat(), bounds) },
  };
  return { data, layout };
}

function formatChartNotes(view) {
  const count = listDrawableCurves(getChartAxes(view).curves).length;
  if (!count) return "This view has no result to draw.";
  return ERROR_BAR_NOTE + (count > MAX_CURVES ? ` Only the first ${MAX_CURVES} of ${count} curves are drawn.` : "");
}

async function drawViewChart(view) {
  const figure = buildFigure(view, 32);
  getElement("chart-notes").textContent = formatChartNotes(view);
  getElement("chart").hidden = !figure.data.length;
  if (figure.data.length) await drawChart(getElement("chart"), figure);
}
