// Requests over time as bars, under a line of each step's busiest second. Clicking, dragging or the
// arrow keys select the steps to look into.

import { h } from "../lib/dom.js";
import { clock, compact, number, period, requests } from "../lib/format.js";
import { adjust, selection } from "../lib/place.js";

/** @type {{count: keyof Counts, label: string}[]} */
export const SERIES = [
  { count: "admitted", label: "Admitted" },
  { count: "refused", label: "Refused" },
  { count: "rejected", label: "Rejected" },
  { count: "peak", label: "Peak per second" },
];

const TICK_SECONDS = [60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800];
const TICK_PIXELS = 90;
const SELECTION_PIXELS = 3;
/** How far a press may land from what it was aimed at, and may slip without being a drag. */
const FINGER_PIXELS = 12;
const MOUSE_PIXELS = 3;

// A page has one chart.
/** @type {import("chart.js").Chart | undefined} */
let chart;
/** @type {HTMLCanvasElement} */
let canvas;
/** @type {Usage} */
let shown;
/** The steps at which a drag began and now is. @type {[number, number] | null} */
let drag = null;
let pressedX = 0;
/** Whether Shift and an arrow move the start of the selection, and not its end. */
let extendsStart = false;

/** A colour of the present theme, as a canvas can read it. @param {string} name */
function colour(name) {
  canvas.style.color = `var(--${name})`;
  return getComputedStyle(canvas).color;
}

/** @param {number} index */
const clampStep = (index) => Math.max(0, Math.min(shown.series.length - 1, index));

/** @param {number[]} steps */
const spanOf = (...steps) => ({
  from: shown.from + Math.min(...steps) * shown.step,
  to: shown.from + (Math.max(...steps) + 1) * shown.step,
});

/** Selects the step with the busiest second. @param {Usage} usage */
export function selectPeak({ series, step }) {
  const { time } = series.reduce((best, point) => (point.peak >= best.peak ? point : best));
  adjust({ from: time, to: time + step });
}

export const clearSelection = () => adjust({ from: null, to: null });

/** @type {import("chart.js").Plugin} */
const highlight = {
  id: "highlight",
  beforeDatasetsDraw({ ctx, chartArea: { left, top, width, height } }) {
    const span = drag ? spanOf(...drag) : selection();
    if (!span || span.to <= shown.from || span.from >= shown.to) return;
    const x = (/** @type {number} */ time) =>
      left + width * Math.min(1, Math.max(0, (time - shown.from) / (shown.to - shown.from)));
    const wide = Math.max(SELECTION_PIXELS, x(span.to) - x(span.from));
    ctx.fillStyle = colour("selected");
    ctx.fillRect((x(span.from) + x(span.to) - wide) / 2, top, wide, height);
  },
};

/** Labels only round local times, as many as fit. @param {number} index */
function timeLabel(index) {
  const least = ((shown.to - shown.from) * TICK_PIXELS) / (chart?.width || 1);
  const every = TICK_SECONDS.find((seconds) => seconds >= least) ?? 172_800;
  const time = shown.from + index * shown.step;
  const local = time - new Date(time * 1000).getTimezoneOffset() * 60;
  if (local % every >= shown.step) return null;
  if (local % 86_400 >= shown.step) return clock(time);
  return new Date(time * 1000).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

/**
 * One of the two panes that share the time axis.
 * @param {number} stackWeight its share of the height
 * @param {string} ink the colour of its labels
 * @param {(value: number, isTop: boolean) => string} label
 */
const pane = (stackWeight, ink, label) => ({
  type: /** @type {const} */ ("linear"),
  stack: "panes",
  stackWeight,
  min: 0,
  suggestedMax: 4,
  grid: { color: () => colour("line"), drawBorder: false, drawTicks: false },
  ticks: {
    color: () => colour(ink),
    padding: 8,
    precision: 0,
    maxTicksLimit: 2 * stackWeight + 1,
    /** @param {string | number} value @param {number} index @param {unknown[]} ticks */
    callback: (value, index, ticks) => label(Number(value), index === ticks.length - 1),
  },
});

function create() {
  Chart.defaults.font.family = getComputedStyle(canvas).fontFamily;
  Chart.defaults.font.size = 11;
  return new Chart(canvas, {
    type: "bar",
    data: { datasets: SERIES.map(dataset) },
    plugins: [highlight],
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      scales: {
        x: {
          stacked: true,
          grid: { display: false, drawBorder: false },
          ticks: {
            color: () => colour("muted"),
            autoSkip: false,
            maxRotation: 0,
            callback: (index) => timeLabel(Number(index)),
          },
        },
        // Its top line is the other pane's zero.
        y: {
          ...pane(3, "muted", (value, isTop) => (isTop ? "" : compact(value))),
          stacked: true,
          grace: "10%",
        },
        yPeak: pane(1, "peak", (value) => `${compact(value)}/s`),
      },
      plugins: {
        legend: { display: false },
        tooltip: {
          backgroundColor: "#26323e",
          padding: 10,
          boxPadding: 4,
          usePointStyle: true,
          filter: ({ raw, datasetIndex }) => raw !== 0 || datasetIndex === 0,
          callbacks: {
            title: ([{ dataIndex }]) => period(spanOf(dataIndex)),
            label: ({ dataset: { label }, raw }) => `${label}: ${number(Number(raw))}`,
          },
        },
      },
    },
  });
}

/** @param {SERIES[number]} series @returns {import("chart.js").ChartDataset} */
function dataset({ count, label }) {
  return count === "peak"
    ? {
        type: "line",
        label,
        data: [],
        yAxisID: "yPeak",
        borderWidth: 1.5,
        pointRadius: 0,
        cubicInterpolationMode: "monotone",
      }
    : { type: "bar", label, data: [], categoryPercentage: 1, barPercentage: 0.78, borderRadius: 2 };
}

function paint() {
  if (!chart || !canvas.isConnected) return;
  chart.data.labels = shown.series.map((point) => String(point.time));
  for (const [index, { count }] of SERIES.entries()) {
    const data = shown.series.map((point) => point[count]);
    Object.assign(chart.data.datasets[index], {
      data,
      backgroundColor: colour(count),
      borderColor: colour(count),
    });
  }
  chart.update();
}

/** @param {number} x */
const stepAt = (x) => clampStep(chart?.scales.x.getValueForPixel(x) ?? 0);

/** The step at `x`, unless one within reach towers over it. @param {number} x @param {number} reach in pixels */
function aimedStep(x, reach) {
  const size = (/** @type {number} */ step) => requests(shown.series[step]);
  const pressed = stepAt(x);
  let tallest = pressed;
  for (let step = stepAt(x - reach); step <= stepAt(x + reach); step++)
    if (size(step) > size(tallest)) tallest = step;
  return size(tallest) > 2 * size(pressed) ? tallest : pressed;
}

/** @param {PointerEvent} event */
function onPointer(event) {
  const reach = event.pointerType === "touch" ? FINGER_PIXELS : MOUSE_PIXELS;
  if (event.type === "pointerdown" && event.button === 0) {
    canvas.setPointerCapture(event.pointerId);
    pressedX = event.offsetX;
  } else if (!drag) {
    return;
  }
  const aimed = aimedStep(pressedX, reach);
  const isTap = Math.abs(event.offsetX - pressedX) < reach;
  drag = isTap ? [aimed, aimed] : [stepAt(pressedX), stepAt(event.offsetX)];
  if (event.type === "pointerup") adjust(spanOf(...drag));
  if (event.type === "pointerup" || event.type === "pointercancel") drag = null;
  chart?.draw();
}

/** @param {KeyboardEvent} event */
function onkeydown(event) {
  if (event.key === "Escape") clearSelection();
  const far = shown.series.length;
  const move = { ArrowLeft: -1, ArrowRight: 1, Home: -far, End: far }[event.key];
  if (!move || event.altKey) return;
  event.preventDefault();
  const span = selection();
  const stepOf = (/** @type {number} */ time) => Math.floor((time - shown.from) / shown.step);
  const [first, last] = span ? [stepOf(span.from), stepOf(span.to - 1)] : [far, far];
  if (!event.shiftKey) extendsStart = move < 0;
  const [anchor, moving] = extendsStart ? [last, first] : [first, last];
  const reached = clampStep(moving + move);
  extendsStart = reached < anchor;
  adjust(event.shiftKey ? spanOf(clampStep(anchor), reached) : spanOf(reached));
  chart?.draw();
}

/** @param {Usage} usage */
export function trafficChart(usage) {
  const draw = (/** @type {HTMLCanvasElement} */ element) => {
    shown = usage;
    if (element !== canvas) {
      canvas = element;
      chart?.destroy();
      chart = create();
    }
    paint();
  };
  return h(
    "div.chart",
    { key: "chart" },
    h("canvas", {
      draw,
      onkeydown,
      onpointerdown: onPointer,
      onpointermove: onPointer,
      onpointerup: onPointer,
      onpointercancel: onPointer,
      tabindex: 0,
      role: "application",
      "aria-label":
        "Requests over time. The left and right arrows select a step, with Shift a span, and Escape clears it.",
    }),
  );
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
new MutationObserver(paint).observe(document.documentElement, { attributeFilter: ["data-theme"] });
