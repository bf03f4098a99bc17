// The fit report's edges: a search that filters a network plot and a table, and a heat map.
const MAX_DRAWN_EDGES = 400;
const PAGE_SIZE = 200;
const MAX_NAMED_SERIES = 60;
const ARC_POSITIONS = [0, 0.15, 0.3, 0.45, 0.6, 0.72, 0.78, 0.9, 1];
const ARROWHEAD_INDEX = 6;
const SIGN_STYLES = [
  { name: "negative: target follows source", colour: "#2166ac", dash: "solid" },
  { name: "positive: target opposes source", colour: "#b2182b", dash: "dot" },
];
const truncateName = (name) => escapeMarkup([...name].length > 12 ? `${[...name].slice(0, 11).join("")}…` : name);

// An exact name selects one series, so that "x1" does not also find "x10".
function findSeries(names, text) {
  const query = text.trim().toLowerCase();
  const tests = [(name) => name === text, (name) => name.toLowerCase() === query, (name) => name.toLowerCase().includes(query)];
  const matches = tests.map((test) => [...names.keys()].filter((index) => test(names[index])));
  return new Set(matches.find((indices) => indices.length));
}

// A quadratic Bézier curve that bends inwards, so that edges between neighbours leave the circle,
// and to one side, so that opposite edges stay apart.
function computeArc(source, target) {
  const normal = [target[1] - source[1], source[0] - target[0]];
  const scale = Math.max(0.8 - 0.5 * Math.hypot(...normal), 0);
  return ARC_POSITIONS.map((t) => [0, 1].map((axis) => {
    const control = (scale * (source[axis] + target[axis])) / 2 + 0.1 * normal[axis];
    return (1 - t) ** 2 * source[axis] + 2 * t * (1 - t) * control + t ** 2 * target[axis];
  }));
}

function buildEdgeTraces({ edges }, indices, positions) {
  return SIGN_STYLES.map(({ name, colour, dash }, sign) => {
    const points = indices.filter((edge) => edges.drift[edge] > 0 === Boolean(sign)).flatMap((edge) => {
      const [source, target] = [positions[edges.source[edge]], positions[edges.target[edge]]];
      return [...computeArc(source, target), [null, null]];
    });
    return {
      name,
      x: points.map(([x]) => x),
      y: points.map(([, y]) => y),
      mode: "lines+markers",
      hoverinfo: "skip",
      opacity: indices.length > 100 ? 0.45 : 0.8,
      line: { color: colour, width: 1.2, dash },
      marker: {
        symbol: "arrow", angleref: "previous", color: colour, opacity: 1, line: { width: 0 },
        size: points.map((_, i) => (i % (ARC_POSITIONS.length + 1) === ARROWHEAD_INDEX ? 9 : 0)),
      },
    };
  });
}

// Names point outwards. One that would overlap its predecessor is left to the hover text.
function buildNameLabels({ names, order, edges }, indices, angles, radius) {
  const connected = new Set(indices.flatMap((edge) => [edges.source[edge], edges.target[edge]]));
  let previousAngle = -Infinity;
  return order.flatMap((series) => {
    const isCandidate = names.length <= MAX_NAMED_SERIES || connected.has(series);
    if (!isCandidate || (angles[series] - previousAngle) * radius < 12) return [];
    const angle = (previousAngle = angles[series]);
    const [x, y] = [Math.sin(angle), Math.cos(angle)];
    const shift = 10 + 3.8 * Math.min([...names[series]].length, 12);
    const textangle = (((angle * 180) / Math.PI) % 180) - 90;
    const text = truncateName(names[series]);
    return [{ text, x, y, xshift: shift * x, yshift: shift * y, textangle, showarrow: false, font: { size: 11 } }];
  });
}

function drawNetwork(network, indices) {
  const { names, groups, descriptions, order } = network;
  const element = getElement("network");
  const groupCount = groups.reduce((max, group) => Math.max(max, group + 1), 0);
  const gap = Math.max(1, names.length / (12 * groupCount));
  const angles = [];
  order.forEach((series, rank) => {
    angles[series] = (2 * Math.PI * (rank + gap * groups[series])) / (names.length + gap * groupCount);
  });
  const positions = angles.map((angle) => [Math.sin(angle), Math.cos(angle)]);
  const nodeTraces = Array.from({ length: groupCount }, (_, group) => {
    const members = order.filter((series) => groups[series] === group);
    return {
      name: `group ${group}`,
      x: members.map((series) => positions[series][0]),
      y: members.map((series) => positions[series][1]),
      customdata: members,
      hovertext: members.map((series) => descriptions[series]),
      hoverinfo: "text",
      mode: "markers",
      showlegend: groupCount <= 12,
      marker: { color: getColour(group), symbol: getSymbol(group), size: names.length > 100 ? 6 : 11 },
    };
  });
  const size = Math.min(element.clientWidth, 560);
  const radius = size / 2 - 16 - 8 * Math.min(Math.max(...names.map((name) => name.length)), 12);
  const limit = size / 2 / radius;
  const axis = { visible: false, range: [-limit, limit] };
  const legendHeight = 56 + (size < 500 ? 20 : 10) * Math.min(groupCount, 12);
  const layout = {
    height: size + legendHeight,
    margin: { l: 0, r: 0, t: 0, b: legendHeight },
    legend: { itemclick: false, itemdoubleclick: false, maxheight: 0.5 },
    annotations: buildNameLabels(network, indices, angles, radius),
    xaxis: axis,
    yaxis: { ...axis, scaleanchor: "x" },
  };
  return drawChart(element, { data: [...buildEdgeTraces(network, indices, positions), ...nodeTraces], layout });
}

function drawEdgeTable({ names, edges, hasProbabilities }, indices) {
  const table = getElement("edges");
  table.replaceChildren();
  const header = appendElement(appendElement(table, "thead"), "tr");
  for (const name of ["source", "target", "drift", "standard error", ...(hasProbabilities ? ["probability"] : [])]) {
    appendElement(header, "th", name, { scope: "col" });
  }
  const body = appendElement(table, "tbody");
  for (const edge of indices) {
    const row = appendElement(body, "tr");
    const numbers = [edges.drift[edge], edges.standardError[edge]].map((value) => value?.toPrecision(3) ?? "–");
    if (hasProbabilities) numbers.push(edges.probability[edge].toFixed(2));
    for (const text of [names[edges.source[edge]], names[edges.target[edge]], ...numbers]) appendElement(row, "td", text);
  }
}

function drawHeatmap({ names, groups, order, edges }) {
  const element = getElement("heatmap");
  const ranks = [];
  order.forEach((series, rank) => { ranks[series] = rank; });
  const z = order.map(() => Array(order.length).fill(null));
  edges.scaledDrift.forEach((value, edge) => { z[ranks[edges.target[edge]]][ranks[edges.source[edge]]] = value; });
  const magnitudes = Float64Array.from(edges.scaledDrift, Math.abs).sort();
  const limit = magnitudes[Math.floor(0.95 * (magnitudes.length - 1))];
  const starts = [...order.keys()].filter((rank) => rank === 0 || groups[order[rank]] !== groups[order[rank - 1]]);
  const canNameSeries = (element.clientWidth - 110) / names.length >= 13;
  const tickvals = canNameSeries ? [...order.keys()] : starts.map((start, i) => (start + (starts[i + 1] ?? order.length) - 1) / 2);
  const ticktext = canNameSeries ? order.map((series) => truncateName(names[series])) : starts.map((rank) => groups[order[rank]]);
  const axis = (role) => ({
    title: { text: canNameSeries ? role : `group of the ${role}` }, tickvals, ticktext, tickfont: { size: 11 },
    showgrid: false, zeroline: false, showline: true, mirror: true,
  });
  const line = { color: "#1b1f23", width: 1 };
  const shapes = starts.slice(1).flatMap((start) => [
    { type: "line", x0: start - 0.5, x1: start - 0.5, yref: "paper", y0: 0, y1: 1, line },
    { type: "line", y0: start - 0.5, y1: start - 0.5, xref: "paper", x0: 0, x1: 1, line },
  ]);
  const hovertext = z.map((row, target) => row.map((value, source) =>
    (value === null ? "" : escapeMarkup(`${names[order[source]]} → ${names[order[target]]}`))));
  const trace = {
    type: "heatmap", z, zmin: -limit, zmax: limit, hovertext, hoverinfo: "text+z", hoverongaps: false,
    colorscale: [[0, SIGN_STYLES[0].colour], [0.5, "#f0f0f0"], [1, SIGN_STYLES[1].colour]],
    colorbar: { orientation: "h", thickness: 12, y: 1.02 },
  };
  const layout = { height: element.clientWidth + 30, shapes, xaxis: { ...axis("source"), tickangle: canNameSeries ? -90 : 0 }, yaxis: { ...axis("target"), autorange: "reversed" } };
  return drawChart(element, { data: [trace], layout });
}

async function showEdges(network, rowCount) {
  const { names, edges } = network;
  const series = findSeries(names, getElement("edge-search").value);
  const role = getElement("edge-role").value;
  const indices = [...edges.drift.keys()].filter((edge) =>
    (role !== "source" && series.has(edges.target[edge])) || (role !== "target" && series.has(edges.source[edge])));
  const formatCount = (count) => count.toLocaleString("en");
  getElement("edge-count").textContent = [
    series.size ? `${formatCount(indices.length)} of ${formatCount(edges.drift.length)} edges match.` : "No fitted series has this name.",
    indices.length > rowCount ? `The table lists the first ${formatCount(rowCount)}.` : "",
    indices.length > MAX_DRAWN_EDGES ? `The plot draws the first ${MAX_DRAWN_EDGES}; find a series to see its own.` : "",
  ].join(" ").trim();
  getElement("more-edges").hidden = indices.length <= rowCount;
  drawEdgeTable(network, indices.slice(0, rowCount));
  await drawNetwork(network, indices.slice(0, MAX_DRAWN_EDGES));
}

enqueueTask(async () => {
  if (!getElement("network")) return;
  const network = JSON.parse(new TextDecoder().decode(await decompressBytes(NETWORK_DATA)));
  network.order = [...network.names.keys()].sort((a, b) => network.groups[a] - network.groups[b]);
  for (const value of network.names) appendElement(getElement("series-names"), "option", "", { value });
  let rowCount = PAGE_SIZE;
  let latestRequest = 0;
  function requestEdges(count) {
    rowCount = count;
    const request = ++latestRequest;
    enqueueTask(() => request === latestRequest && showEdges(network, rowCount));
  }
  for (const id of ["edge-search", "edge-role"]) getElement(id).addEventListener("input", () => requestEdges(PAGE_SIZE));
  getElement("more-edges").addEventListener("click", () => requestEdges(rowCount + PAGE_SIZE));
  await showEdges(network, rowCount);
  getElement("network").on("plotly_click", ({ points: [{ customdata }] }) => {
    getElement("edge-search").value = network.names[customdata];
    requestEdges(PAGE_SIZE);
  });
  await drawHeatmap(network);
  // Both layouts depend on the width in pixels.
  let width = innerWidth;
  addEventListener("resize", () => {
    enqueueTask(async () => {
      if (width === innerWidth) return;
      width = innerWidth;
      await showEdges(network, rowCount);
      await drawHeatmap(network);
    });
  });
});
