// Graphs in SVG, which stretch with their panel and take its colours.
import { box, element } from "./dom.js";

const SIZE = 1000;

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function scale(values, logarithmic, margin) {
  const warp = logarithmic ? Math.log : (value) => value;
  const warped = values.map(warp).filter(Number.isFinite);
  let low = warped.reduce((a, b) => Math.min(a, b), Infinity);
  let high = warped.reduce((a, b) => Math.max(a, b), -Infinity);
  if (!(low < high)) [low, high] = warped.length ? [low - 0.5, high + 0.5] : [0, 1];
  [low, high] = [low - margin * (high - low), high + margin * (high - low)];
  return {
    share: (value) => (warp(value) - low) / (high - low),
    at: (share) => (logarithmic ? Math.exp : (value) => value)(low + share * (high - low)),
  };
}

const brief = (value) => String(Number(value.toPrecision(3)));
const label = (className, text, style = "") => element("span", { className, style }, text);

// series: [{name, colour, points: [[x, y or null]], bars}]; band: {name, low, high}; mark: {name, x, y}
export function chart({ series, band, mark, logX = false, logY = false, formatX = brief, formatY = brief, snapY = (value) => Number(value.toPrecision(2)) }) {
  const points = series.flatMap((one) => one.points);
  const bars = series.some((one) => one.bars);
  const heights = [...points.map(([, y]) => y ?? NaN), ...(band ? [band.low, band.high] : []), ...(bars ? [0] : [])];
  const across = scale(points.map(([x]) => x), logX, bars ? 0.02 : 0);
  const up = scale(heights, logY, bars ? 0 : 0.06);
  const [x, y] = [(value) => (SIZE * across.share(value)).toFixed(1), (value) => (SIZE * (1 - up.share(value))).toFixed(1)];
  const drawing = shape("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" });
  const plot = box("menura-plot", drawing);
  if (band) drawing.append(shape("rect", { class: "menura-band", width: SIZE, y: y(band.high), height: y(band.low) - y(band.high) }));
  const rounded = [0.12, 0.5, 0.88].map((share) => snapY(up.at(share)));
  const fits = new Set(rounded).size === 3 && rounded.every((value) => Math.abs(up.share(value) - 0.5) < 0.5);
  for (const share of formatY ? (fits ? rounded.map(up.share) : [0.12, 0.5, 0.88]) : []) {
    drawing.append(shape("path", { class: "menura-grid", d: `M0 ${SIZE * (1 - share)}H${SIZE}` }));
    plot.append(label("menura-y", formatY(up.at(share)), `bottom: ${100 * share}%`));
  }
  for (const one of series) {
    const width = (0.8 * SIZE) / one.points.length;
    const steps = one.points.map(([along, height], index) => {
      if (height === null || !Number.isFinite(up.share(height))) return "";
      if (one.bars) return `M${x(along) - width / 2} ${SIZE}V${y(height)}h${width}V${SIZE}z`;
      const goesOn = index && Number.isFinite(up.share(one.points[index - 1][1] ?? NaN));
      return `${goesOn ? "L" : "M"}${x(along)} ${y(height)}${goesOn ? "" : "h0"}`;
    });
    const style = `color: var(--menura-${one.colour})`;
    drawing.append(shape("path", { class: one.bars ? "menura-bars" : "menura-line", style, "data-name": one.name, d: steps.join("") }));
  }
  if (mark) plot.append(label("menura-mark", "", `left: ${x(mark.x) / 10}%; top: ${y(mark.y) / 10}%`));
  const cursor = plot.appendChild(label("menura-cursor", "", "display: none"));
  const keys = [
    ...series.filter((one) => one.name).map((one) => label("menura-key", one.name, `--key: var(--menura-${one.colour})`)),
    band && label("menura-key menura-key-band", band.name),
    mark && label("menura-key menura-key-mark", mark.name),
  ];
  const axis = box("menura-x", [0, 0.5, 1].map((share) => label("", formatX(across.at(share)))));
  const made = box(`menura-chart${formatY ? "" : " menura-bare"}`, box("menura-keys", keys), plot, axis);
  if (formatY === noteAndHertz) made.style.setProperty("--axis", "76px");
  made.pointAt = (along) => (cursor.style.cssText = `left: ${Math.min(100 * across.share(along), 100)}%`);
  return made;
}

const NOTES = ["C", "C♯", "D", "D♯", "E", "F", "F♯", "G", "G♯", "A", "A♯", "B"];

const nearestNote = (hz) => 440 * 2 ** (Math.round(12 * Math.log2(hz / 440)) / 12);

export function noteAndHertz(hz) {
  const key = Math.round(69 + 12 * Math.log2(hz / 440));
  return `${NOTES[key % 12]}${Math.floor(key / 12) - 1} · ${Math.round(hz)} Hz`;
}

// tracks: [[name, colour, {step, hz}]]
export function pitchChart(tracks, band) {
  const series = tracks.map(([name, colour, { step, hz }]) => ({
    name,
    colour,
    points: hz.map((value, index) => [index * step, value]),
  }));
  return chart({ series, band, logY: true, formatX: (seconds) => `${Number(seconds.toFixed(seconds < 10 ? 2 : 0))} s`, formatY: noteAndHertz, snapY: nearestNote });
}
