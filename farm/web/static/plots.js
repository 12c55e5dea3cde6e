// Draws the figures of plots.py in the colours of the page.

const COLOURS = 8;
const NARROW = 340;

function draw(element) {
  const style = getComputedStyle(element);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const { data, layout } = JSON.parse(element.dataset.figure);
  const failures = [];
  data.forEach((line, number) => {
    line.line.color = line.marker.color = colour(`series-${number % COLOURS}`);
    const failed = (values) => values.filter((_, place) => line.meta.failed[place]);
    const marker = { symbol: "x", size: 11, color: colour("bad"), line: { width: 1, color: colour("surface") } };
    failures.push({ mode: "markers", x: failed(line.x), y: failed(line.y), marker, hoverinfo: "skip", showlegend: false });
  });
  if (element.clientWidth < NARROW && layout.xaxis.tickvals.length > 4) {
    for (const key of ["tickvals", "ticktext"]) layout.xaxis[key] = layout.xaxis[key].filter((_, place) => place % 2 === 0);
  }
  for (const shape of layout.shapes ?? []) shape.line.color = colour("bad");
  for (const label of layout.annotations ?? []) label.font = { color: colour("bad") };
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true, ticklabelstandoff: 6 };
  axis.title = { font: { size: 12 } };
  const theme = {
    font: { family: style.fontFamily, size: 12, color: colour("quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { l: 10, r: 10, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
    xaxis: axis,
    yaxis: axis,
  };
  const settings = { displayModeBar: false, responsive: true };
  return Plotly.react(element, [...data, ...failures], { ...layout, template: { layout: theme } }, settings);
}

for (const element of document.querySelectorAll(".plot")) {
  await draw(element);
  element.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(element));
}
