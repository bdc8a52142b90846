const REFRESH_MS = 3000;
const dark = matchMedia("(prefers-color-scheme: dark)");

function draw(element) {
  const { data, layout } = JSON.parse(element.dataset.chart);
  const colour = (name) => getComputedStyle(element).getPropertyValue(`--${name}`).trim();
  // With zooming off, a swipe over a chart scrolls the page.
  const axis = { fixedrange: true, automargin: true, ticklabelstandoff: 6, gridcolor: colour("line"), zerolinecolor: colour("line") };
  const themed = {
    height: 280,
    dragmode: false,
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

function setOffline(offline) {
  document.getElementById("offline").hidden = !offline;
}

function follow(url) {
  const show = (id, text) => {
    const element = document.getElementById(id);
    if (element.textContent !== String(text)) element.textContent = text;
  };
  const events = new EventSource(url);
  let known = document.getElementById("state").textContent;
  events.onopen = () => {
    setOffline(false);
    show("state", known);
  };
  events.onerror = () => {
    setOffline(true);
    show("state", "unknown");
    // The browser retries by itself, unless it got an answer: a refusal, or a proxy's error.
    if (events.readyState === EventSource.CLOSED) reloadOnceBack();
  };
  events.onmessage = ({ data }) => {
    const { state, trials, spent_s, budget_s, progress } = JSON.parse(data);
    if (state !== "queued" && state !== "running") {
      events.close();
      return location.reload();
    }
    show("state", (known = state));
    show("count", trials);
    show("spent", Math.round(spent_s));
    if (progress) show("phase", progress.waiting_for ? `waiting for ${progress.waiting_for}` : progress.phase);
    if (progress?.gain) show("gain", `${progress.gain.toFixed(2)}x`);
    if (budget_s) document.querySelector("progress").value = spent_s;
  };
}

async function reloadOnceBack() {
  const health = await fetch("/healthz").catch(() => null);
  setTimeout(health?.ok ? () => location.reload() : reloadOnceBack, 1000);
}

async function refreshTables() {
  const answer = document.hidden || (await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null));
  if (answer?.status === 401) return location.assign(location.pathname + location.search);
  if (answer !== true) setOffline(!answer?.ok);
  if (answer?.ok) {
    const fresh = new DOMParser().parseFromString(await answer.text().catch(() => ""), "text/html");
    for (const table of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(table.id);
      const inUse = table.contains(document.activeElement) && document.activeElement.matches(":focus-visible");
      if (next && !inUse && next.innerHTML !== table.innerHTML) table.replaceWith(next);
    }
  }
  setTimeout(refreshTables, REFRESH_MS);
}

// Sends the model as soon as it is chosen, to list its dynamic sizes while the form is filled in.
function takeModels(form) {
  const { file, model, dims } = form.elements;
  const [problem, chosen, sizes, forget] = ["problem", "chosen", "sizes", "forget"].map((id) => document.getElementById(id));
  const show = ({ id = "", name, sizes: names = [], error }) => {
    model.value = id;
    forget.hidden = !id;
    problem.hidden = !error;
    problem.textContent = error?.message ?? "";
    chosen.textContent = id ? `Using ${name}.` : "";
    sizes.textContent = id ? `This model has ${names.join(", ") || "none"}.` : "";
    dims.placeholder = names.map((size) => `${size}=1`).join(", ");
  };
  forget.onclick = () => show({});
  file.onchange = async () => {
    const [sent] = file.files;
    if (!sent) return;
    const body = new FormData();
    body.append("file", sent);
    show({});
    chosen.textContent = `Reading ${sent.name}…`;
    const answer = await fetch("/jobs/model", { method: "POST", body }).then((r) => r.json()).catch(() => null);
    if (file.files[0] !== sent) return;
    if (answer) file.value = ""; // Without an answer, the form itself sends the file.
    show(answer ?? {});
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
if (document.querySelector("[data-live]")) setTimeout(refreshTables, REFRESH_MS);
document.querySelectorAll("form:has([type=file])").forEach(takeModels);
document.querySelectorAll("[data-events]").forEach((element) => follow(element.dataset.events));
document.querySelectorAll("[data-copy]").forEach((button) => (button.onclick = () => copy(button)));
