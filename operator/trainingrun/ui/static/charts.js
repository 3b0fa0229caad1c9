// Draws each figure that has data-curves. Plotly is loaded only by a page that has one.

const COLOURS = ["#5b67e8", "#e8820c", "#1a9e6e", "#d9467c", "#1c9bd1", "#a463e0", "#9a9a14", "#d4472f", "#6b8299", "#a9744f"];
const AGAIN_MS = 5000;
const charts = new WeakMap();
let plotly;

function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "/static/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      plotly = undefined;
      reject(new Error("The chart library could not be loaded."));
    };
    document.head.append(script);
  });
  return plotly;
}

export function drawCharts(root) {
  for (const figure of root.querySelectorAll("[data-curves]")) {
    if (!charts.has(figure)) charts.set(figure, furnish(figure));
    const chart = charts.get(figure);
    const wanted = figure.dataset.curves + figure.dataset.stamp;
    const stale = (chart.failed || "growing" in figure.dataset) && performance.now() > chart.due;
    if (!chart.busy && (chart.shown !== wanted || stale)) read(chart, figure.dataset.curves, wanted);
  }
}

function furnish(figure) {
  const drawing = figure.querySelector(".drawing");
  const plot = document.createElement("div");
  const legend = Object.assign(document.createElement("ul"), { className: "legend" });
  drawing.append(plot, legend);
  return { note: drawing.querySelector(".note"), plot, legend };
}

async function read(chart, address, wanted) {
  const began = performance.now();
  chart.busy = true;
  try {
    const [answer, Plotly] = await Promise.all([fetch(address).then((each) => each.json()), loadPlotly()]);
    if (answer.error) throw new Error(answer.error);
    chart.data = answer;
    chart.failed = false;
    await draw(Plotly, chart);
  } catch (error) {
    chart.failed = true;
    chart.note.className = "note warning";
    chart.note.textContent = `Trying again: ${error.message}`;
  }
  const now = performance.now();
  Object.assign(chart, { busy: false, shown: wanted, due: now + Math.max(AGAIN_MS, 4 * (now - began)) });
}

async function draw(Plotly, { data, note, plot, legend }) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const any = data.lines.some((line) => line.x.length);
  note.className = "note muted";
  note.textContent = any ? "" : "MLflow has no values of this metric.";
  legend.replaceChildren(...(data.lines.length > 1 ? data.lines.map(legendItem) : []));
  if (!any) return Plotly.purge(plot);

  const traces = data.lines.map((line, at) => ({
    x: line.x,
    y: line.y,
    // Plotly reads some markup in names.
    name: line.name.replaceAll("&", "&amp;").replaceAll("<", "&lt;"),
    mode: line.x.length < 30 ? "lines+markers" : "lines",
    line: { color: COLOURS[at % COLOURS.length], width: 2, dash: at < COLOURS.length ? "solid" : "dot" },
    marker: { size: 5 },
  }));
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, exponentformat: "e" };
  const layout = {
    height: 238,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: style.fontFamily, size: 12 },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("text") }, namelength: 40 },
    hovermode: "x unified",
    showlegend: false,
    uirevision: "zoom stays",
    xaxis: { ...axis, exponentformat: "SI", title: { text: data.axis, standoff: 6 } },
    yaxis: { ...axis },
  };
  await Plotly.react(plot, traces, layout, { displayModeBar: false, responsive: true });
}

function legendItem(line, at) {
  const item = document.createElement("li");
  const mark = document.createElement("i");
  mark.style.background = COLOURS[at % COLOURS.length];
  item.append(mark, line.name);
  return item;
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const figure of document.querySelectorAll("[data-curves]")) {
    const chart = charts.get(figure);
    if (chart?.data) draw(window.Plotly, chart);
  }
});
