const REFRESH_MS = 3000;
const FOLLOW_MS = 1000;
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

// The page as the service would send it now, or null. A browser has six connections to a host, so
// no page holds one open.
async function freshPage() {
  if (document.hidden) return null;
  const answer = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
  if (answer?.status === 401) location.assign(location.pathname + location.search);
  const text = answer?.ok ? await answer.text().catch(() => null) : null;
  setOffline(!text);
  return text && new DOMParser().parseFromString(text, "text/html");
}

async function followJob(figures) {
  const fresh = await freshPage();
  if (fresh && fresh.querySelector("[data-follow]")?.dataset.follow !== figures.dataset.follow) return location.reload();
  for (const element of fresh ? figures.querySelectorAll("[id]") : []) {
    const text = fresh.getElementById(element.id).textContent;
    if (element.textContent !== text) element.textContent = text;
  }
  const spent = fresh?.querySelector("progress[value]");
  if (spent) document.querySelector("progress").value = spent.value;
  if (!fresh && !document.hidden) document.getElementById("state").textContent = "unknown";
  setTimeout(followJob, FOLLOW_MS, figures);
}

async function refreshTables() {
  const fresh = await freshPage();
  for (const table of fresh ? document.querySelectorAll("[data-live]") : []) {
    const next = fresh.getElementById(table.id);
    const inUse = table.contains(document.activeElement) && document.activeElement.matches(":focus-visible");
    if (next && !inUse && next.innerHTML !== table.innerHTML) table.replaceWith(next);
  }
  setTimeout(refreshTables, REFRESH_MS);
}

// Sends the model as soon as it is chosen, to list its dynamic sizes while the form is filled in.
function takeModels(form) {
  const { file, model, dims, typical } = form.elements;
  const [problem, chosen, sizes, forget] = ["problem", "chosen", "sizes", "forget"].map((id) => document.getElementById(id));
  const show = ({ id = "", name, error, ...hints }) => {
    model.value = id;
    forget.hidden = !id;
    problem.hidden = !error;
    problem.textContent = error?.message ?? "";
    chosen.textContent = id ? `Using ${name}.` : "";
    sizes.textContent = hints.sizes ?? "";
    dims.placeholder = hints.dims ?? "";
    typical.placeholder = hints.typical ?? "";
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
document.querySelectorAll("[data-follow]").forEach((figures) => setTimeout(followJob, FOLLOW_MS, figures));
document.querySelectorAll("[data-copy]").forEach((button) => (button.onclick = () => copy(button)));
