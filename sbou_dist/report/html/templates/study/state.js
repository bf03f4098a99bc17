// The view's state, which lives in the URL fragment. The controls only display it.
const { store, selection, dimensions, measures, escapes } = readJson(getElement("data"));
const varyingDimensions = dimensions.filter(({ labels }) => labels.length > 1);
const NO_DIMENSION = { name: "", labels: [""], numbers: null };

// The index after a dimension's last value denotes its average.
const getAverageIndex = (dimension) => dimension.labels.length;
const findDimension = (name) => varyingDimensions.find((dimension) => dimension.name === name);

function findMeasure(metric, statistic) {
  const matches = measures.filter((measure) => measure.metric === metric);
  const candidates = matches.length ? matches : measures;
  return candidates.find((measure) => measure.statistic === statistic) ?? candidates[0];
}

function parseAxes(parameters) {
  const parseAxis = (key) => (parameters.get(key) === "" ? NO_DIMENSION : findDimension(parameters.get(key)));
  let [rows, columns] = [parseAxis("rows"), parseAxis("columns")];
  if (rows === columns) rows = undefined; // also where both are empty
  rows ??= varyingDimensions.find((dimension) => dimension !== columns) ?? NO_DIMENSION;
  columns ??= varyingDimensions.findLast((dimension) => dimension !== rows) ?? NO_DIMENSION;
  return { rows, columns };
}

// A name or value that this report lacks falls back to the default.
function parseState(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const indices = new Map(dimensions.map((dimension) => {
    const isAveraged = dimension.hasAverage && parameters.getAll("average").includes(dimension.name);
    const index = Math.max(dimension.labels.indexOf(parameters.get(`at.${dimension.name}`)), 0);
    return [dimension, isAveraged ? getAverageIndex(dimension) : index];
  }));
  const measure = findMeasure(parameters.get("metric"), parameters.get("statistic"));
  return { measure, ...parseAxes(parameters), indices, isLogarithmic: parameters.get("scale") === "log" };
}

function formatState({ measure: { metric, statistic }, rows, columns, indices, isLogarithmic }) {
  const parameters = new URLSearchParams({ metric, statistic, rows: rows.name, columns: columns.name });
  for (const dimension of varyingDimensions) {
    const index = indices.get(dimension);
    if (index === getAverageIndex(dimension)) parameters.append("average", dimension.name);
    else parameters.append(`at.${dimension.name}`, dimension.labels[index]);
  }
  if (isLogarithmic) parameters.append("scale", "log");
  return `#${parameters}`;
}
