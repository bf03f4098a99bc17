// The menus and buttons. A change goes to the URL, and the page is always redrawn from the URL.
const readState = () => parseState(location.hash);
const controlUpdaters = [];

// `describe(state)` returns the options as [value, text, isDisabled], the selected index and the
// visibility. `applyChoice(state, index)` changes the state.
function createSelect(parentId, id, name, describe, applyChoice) {
  const label = appendElement(getElement(parentId), "label");
  appendElement(label, "span", name);
  const select = appendElement(label, "select", "", { id, autocomplete: "off" });
  select.addEventListener("change", () => {
    const state = readState();
    applyChoice(state, select.selectedIndex);
    history.pushState(null, "", formatState(state));
    updatePage();
  });
  let previousOptions;
  controlUpdaters.push((state) => {
    const { options, index, isHidden = false } = describe(state);
    if (JSON.stringify(options) !== previousOptions) {
      previousOptions = JSON.stringify(options);
      select.replaceChildren();
      for (const [value, text, isDisabled] of options) appendElement(select, "option", text, { value }).disabled = isDisabled;
    }
    select.selectedIndex = index;
    label.hidden = isHidden;
  });
}

function createMeasureSelects() {
  const metrics = [...new Set(measures.map(({ metric }) => metric))];
  const listMeasures = (state) => measures.filter(({ metric }) => metric === state.measure.metric);
  createSelect("controls", "metric", "Metric",
    (state) => ({ options: metrics.map((name) => [name, name]), index: metrics.indexOf(state.measure.metric) }),
    (state, index) => { state.measure = findMeasure(metrics[index], state.measure.statistic); });
  createSelect("controls", "statistic", "Statistic",
    (state) => ({
      options: listMeasures(state).map(({ statistic, title }) => [statistic, title]),
      index: listMeasures(state).indexOf(state.measure),
    }),
    (state, index) => { state.measure = listMeasures(state)[index]; });
}

function createAxisSelect(key, otherKey, name) {
  const choices = [NO_DIMENSION, ...varyingDimensions];
  // One dimension stays in the table, because `sbou table` averages nothing otherwise.
  const isDisabled = (state, choice) => choice === NO_DIMENSION && state[otherKey] === NO_DIMENSION;
  createSelect("controls", key, name,
    (state) => ({
      options: choices.map((choice) => [choice.name, choice.name || "(none)", isDisabled(state, choice)]),
      index: choices.indexOf(state[key]),
      isHidden: !varyingDimensions.length,
    }),
    (state, index) => {
      if (choices[index] === state[otherKey]) state[otherKey] = state[key];
      state[key] = choices[index];
    });
}

function createSliceSelect(dimension) {
  const options = dimension.labels.map((label) => [label, label]);
  if (dimension.hasAverage) options.push(["(average)", "(average)"]);
  createSelect("slice", `at-${dimension.name}`, dimension.name,
    (state) => ({ options, index: state.indices.get(dimension), isHidden: [state.rows, state.columns].includes(dimension) }),
    (state, index) => state.indices.set(dimension, index));
}

function updatePage() {
  const state = readState();
  for (const updateControl of controlUpdaters) updateControl(state);
  const fragment = location.hash;
  enqueueTask(async () => {
    if (fragment !== location.hash) return; // a later change is already queued
    const view = await buildView(state);
    drawTable(view);
    getElement("command").textContent = formatCommand(view);
    await drawViewChart(view);
  });
}

createMeasureSelects();
createAxisSelect("rows", "columns", "Rows");
createAxisSelect("columns", "rows", "Columns");
varyingDimensions.forEach(createSliceSelect);
createSelect("chart-controls", "scale", "Horizontal axis",
  (state) => ({
    options: [["linear", "linear"], ["log", "logarithmic"]],
    index: Number(state.isLogarithmic),
    isHidden: !canUseLogScale(state),
  }),
  (state, index) => { state.isLogarithmic = index === 1; });
for (const download of DOWNLOADS) {
  const button = appendElement(getElement("downloads"), "button", download.label, { id: `download-${download.id}` });
  button.addEventListener("click", () => enqueueTask(async () => downloadView(await buildView(readState()), download)));
}
// A browser may restore the menus after the script has run, so `pageshow` sets them again.
for (const event of ["hashchange", "pageshow"]) addEventListener(event, updatePage);
updatePage();
