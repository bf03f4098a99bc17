// Helpers of all reports. Names reach the DOM only as text, and Plotly only through escapeMarkup.
const getElement = (id) => document.getElementById(id);
const readJson = (element) => JSON.parse(element.textContent);
const escapeMarkup = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const getColour = (index) => COLOURS[index % COLOURS.length];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
const getSymbol = (index) => SYMBOLS[index % SYMBOLS.length];

function appendElement(parent, tag, text = "", attributes = {}) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

async function decompressBytes(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The body has aria-busy while any task is pending. Tasks run in order, so the last one wins.
let taskQueue = Promise.resolve();
function enqueueTask(task) {
  document.body.ariaBusy = "true";
  const result = taskQueue.then(task).catch(reportError).then(() => {
    if (taskQueue === result) document.body.ariaBusy = "false";
  });
  taskQueue = result;
}

const AXIS_STYLE = {
  automargin: true, gridcolor: "#e3e6ea", zerolinecolor: "#b5bbc2", exponentformat: "e",
  title: { font: { size: 13 }, standoff: 8 },
};
const CHART_TEMPLATE = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 13, color: "#1b1f23" },
    colorway: COLOURS,
    margin: { l: 10, r: 14, t: 26, b: 10 },
    hovermode: "closest",
    legend: { orientation: "h", x: 0, yref: "container", y: 0, yanchor: "bottom" },
    xaxis: AXIS_STYLE,
    yaxis: AXIS_STYLE,
  },
};
// The buttons are listed, because Plotly's default set includes links to its online services.
const CHART_CONFIG = {
  responsive: true, typesetMath: false, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};

function drawChart(element, { data, layout }) {
  element.style.height = `${layout.height}px`;
  // On a touch screen, dragging must scroll the page.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const fullLayout = { template: CHART_TEMPLATE, dragmode, ...layout, height: undefined };
  return Plotly.react(element, data, fullLayout, CHART_CONFIG);
}

enqueueTask(async () => {
  const source = new TextDecoder().decode(await decompressBytes(getElement("plotly").textContent));
  appendElement(document.head, "script", source);
  for (const element of document.querySelectorAll(".chart-data")) {
    await drawChart(element.previousElementSibling, readJson(element));
  }
});
