const dark = matchMedia("(prefers-color-scheme: dark)");

function draw(element) {
  const { data, layout } = JSON.parse(element.dataset.chart);
  const colour = (name) => getComputedStyle(element).getPropertyValue(`--${name}`).trim();
  const axis = { automargin: true, ticklabelstandoff: 6, gridcolor: colour("line"), zerolinecolor: colour("line") };
  const themed = {
    height: 280,
    margin: { t: 8, r: 8, b: 8, l: 8 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { color: colour("faint"), family: "system-ui, sans-serif", size: 11 },
    colorway: ["accent", "pale", "good", "warning", "bad", "violet"].map(colour),
    legend: { orientation: "h", yanchor: "bottom", y: 1.02 },
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  Plotly.react(element, data, themed, { displayModeBar: false, responsive: true });
}

function drawCharts(charts) {
  // The library is large, so pages without a chart do not load it.
  const script = document.createElement("script");
  script.src = "/static/plotly/plotly.min.js";
  script.onload = dark.onchange = () => charts.forEach(draw);
  document.head.append(script);
}

function follow(url) {
  const show = (id, text) => {
    const element = document.getElementById(id);
    if (element.textContent !== String(text)) element.textContent = text;
  };
  const events = new EventSource(url);
  events.onmessage = ({ data }) => {
    const { state, trials, spent_s, budget_s, progress } = JSON.parse(data);
    if (state !== "queued" && state !== "running") {
      events.close();
      return location.reload();
    }
    show("state", state);
    show("count", trials);
    show("spent", Math.round(spent_s));
    if (progress) show("phase", progress.waiting_for ? `waiting for ${progress.waiting_for}` : progress.phase);
    if (progress?.gain) show("gain", `${progress.gain.toFixed(2)}x`);
    if (budget_s) document.querySelector("progress").value = spent_s;
  };
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Browsers open the clipboard to secure origins only; elsewhere the selection has to do.
  await navigator.clipboard?.writeText(source.textContent);
  button.textContent = navigator.clipboard ? "Copied" : "Selected";
}

const charts = document.querySelectorAll("[data-chart]");
if (charts.length) drawCharts(charts);
document.querySelectorAll("[data-events]").forEach((element) => follow(element.dataset.events));
document.querySelectorAll("[data-copy]").forEach((button) => (button.onclick = () => copy(button)));
