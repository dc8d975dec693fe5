// Draws the charts, and keeps the view up to date. The server renders and escapes everything else.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 120000;
const COLOURS = ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626", "#0891b2", "#ca8a04", "#db2777", "#64748b"];

function traces(line) {
  const color = COLOURS[line.colour % COLOURS.length];
  const mode = line.dots ? "markers" : line.x.length < 20 ? "lines+markers" : "lines";
  const dash = line.colour < COLOURS.length ? "solid" : "dash";
  const shared = {x: line.x, legendgroup: line.label};
  const mean = {...shared, y: line.y, name: line.label, mode, line: {color, dash, width: 1.6}, marker: {color}};
  if (!line.low) return [mean];
  const edge = {...shared, mode: "lines", line: {width: 0}, showlegend: false, hoverinfo: "skip"};
  return [{...edge, y: line.low}, {...edge, y: line.high, fill: "tonexty", fillcolor: color + "2b"}, mean];
}

function drawCharts() {
  const data = document.querySelector("#chart-data script");
  if (!data) return;
  const panels = JSON.parse(data.textContent);
  const grid = document.getElementById("charts");
  while (grid.children.length > panels.length) {
    Plotly.purge(grid.lastChild);
    grid.lastChild.remove();
  }
  while (grid.children.length < panels.length) grid.append(document.createElement("div"));
  const {color, fontFamily} = getComputedStyle(document.body);
  const axis = {gridcolor: "#8883", zerolinecolor: "#8886", automargin: true};
  panels.forEach((panel, index) => {
    const hasLegend = panels.some((each) => each.lines.length > 1);
    grid.children[index].style.height = `${270 + (hasLegend ? 22 * Math.min(panel.lines.length, 8) : 0)}px`;
    const layout = {
      title: {text: panel.title, x: 0.02, font: {size: 14}},
      margin: {l: 44, r: 14, t: 36, b: 44},
      font: {color, family: fontFamily, size: 12},
      paper_bgcolor: "#0000",
      plot_bgcolor: "#0000",
      xaxis: {...axis, title: {text: panel.axis, standoff: 6}, rangemode: "tozero", tickformat: "~s", ...(panel.tickStep && {dtick: panel.tickStep})},
      yaxis: axis,
      showlegend: hasLegend,
      legend: {orientation: "h", yref: "container", y: 0, yanchor: "bottom"},
      hoverlabel: {namelength: -1},
      uirevision: panel.title, // a zoom outlasts new data
    };
    Plotly.react(grid.children[index], panel.lines.flatMap(traces), layout, {responsive: true, displayModeBar: false});
  });
}

// Carries over what the reader has ticked, typed, opened and scrolled.
function replace(old, fresh) {
  const ticked = new Set([...old.querySelectorAll("input[name=id]:checked")].map((box) => box.value));
  fresh.querySelectorAll("input[name=id]").forEach((box) => (box.checked = ticked.has(box.value)));
  const all = (root, selector) => [...(root.matches(selector) ? [root] : []), ...root.querySelectorAll(selector)];
  const opened = new Set(all(old, "details[open]").map((each) => each.id));
  all(fresh, "details").forEach((each) => (each.open = opened.has(each.id)));
  const scrolled = all(old, "pre, .scrolls").map((each) => [each.scrollLeft, each.scrollTop]);
  old.replaceWith(fresh);
  all(fresh, "pre, .scrolls").forEach((each, index) => each.scrollTo(...(scrolled[index] ?? [0, 0])));
}

// In a form, the property `id` is its input of that name.
const idOf = (element) => element.getAttribute("id");
const served = new Map([...document.querySelectorAll("[data-live]")].map((each) => [idOf(each), each.outerHTML]));

async function refresh() {
  const response = await fetch(location.href, {signal: AbortSignal.timeout(PATIENCE_MILLISECONDS)});
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error((page.getElementById("error") ?? page.body).textContent);
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const id = idOf(fresh);
    const old = document.getElementById(id);
    if (!old || served.get(id) === fresh.outerHTML) continue;
    const selection = getSelection();
    const isTyping = ["filters", "picker"].includes(id) && old.contains(document.activeElement);
    if (isTyping || (!selection.isCollapsed && old.contains(selection.anchorNode))) continue;
    served.set(id, fresh.outerHTML);
    replace(old, fresh);
    if (id === "chart-data") drawCharts();
  }
}

async function keepFresh() {
  const stale = document.getElementById("stale");
  try {
    if (!document.hidden) await refresh();
    stale.hidden = true;
  } catch (error) {
    const cause = error instanceof TypeError ? "kuberl ui has stopped." : error.message;
    stale.textContent = `This view is no longer up to date. ${cause}`;
    stale.hidden = false;
  }
  setTimeout(keepFresh, REFRESH_MILLISECONDS);
}

drawCharts();
if (served.size) setTimeout(keepFresh, REFRESH_MILLISECONDS);
