// The time axis that every plot shares. Times are seconds since the first sample.

/** Pixels at the left of each plot, for its scale. */
const GUTTER = 48;
const NARROWEST_VIEW = 0.2;
const whole = { from: 0, to: Math.max(data.axis.secs, NARROWEST_VIEW) };
const view = { ...whole };
const start = data.axis.start ?? 0;
/** A simulation and `perf stat` count from zero, and their times are no dates. */
const hasDates = start > 1e8 && start + whole.to < 253402214400;

const isZoomed = () => view.to - view.from < whole.to;
const isInView = (time) => time >= view.from && time <= view.to;

function zoomTo(from, to) {
  const span = clamp(to - from, NARROWEST_VIEW, whole.to);
  view.from = clamp((from + to - span) / 2, 0, whole.to - span);
  view.to = view.from + span;
  dispatchEvent(new Event("view"));
}

function zoomBy(factor, around = (view.from + view.to) / 2) {
  zoomTo(around - (around - view.from) * factor, around + (view.to - around) * factor);
}

function panBy(share) {
  const shift = share * (view.to - view.from);
  zoomTo(view.from + shift, view.to + shift);
}

/** A time's date, if it has one, and its time of day down to `precision` seconds. */
function clockParts(time, precision) {
  const millis = Math.round((start + time) * 1000);
  if (!hasDates && (millis < 0 || millis > 1e13)) return ["", `${number(start + time)} s`];
  const [date, ofDay] = new Date(millis).toISOString().split("T");
  const end = precision < 1 ? 12 : precision < 60 || !hasDates ? 8 : 5;
  if (hasDates) return [date, ofDay.slice(0, end)];
  return ["", Math.floor(millis / 3.6e6) + ofDay.slice(2, end)];
}

const clock = (time, precision = 1) => clockParts(time, precision).join(" ").trim();

/** Round times in view, for a plot `width` pixels wide. */
function ticks(width) {
  const least = ((view.to - view.from) * 110) / width;
  const steps = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
  const step = steps.find((step) => step >= least) ?? Math.ceil(least / 86400) * 86400;
  const first = Math.ceil((start + view.from) / step);
  const times = Array.from({ length: Math.ceil(width / 110) + 1 }, (_, index) => (first + index) * step - start);
  return times.filter(isInView).map((time) => {
    const [date, ofDay] = clockParts(time, step);
    return { time, label: date && /^[0:.]+$/.test(ofDay) ? date : ofDay };
  });
}

function wireAxis() {
  const buttons = {
    earlier: () => panBy(-0.5),
    later: () => panBy(0.5),
    in: () => zoomBy(0.5),
    out: () => zoomBy(2),
    whole: () => zoomTo(whole.from, whole.to),
  };
  const update = () => {
    byId("earlier").disabled = view.from <= 0;
    byId("later").disabled = view.to >= whole.to;
    byId("out").disabled = byId("whole").disabled = !isZoomed();
    byId("window").textContent = `${duration(view.to - view.from)} from ${clock(view.from, 60)}`;
  };
  for (const [id, onclick] of Object.entries(buttons)) byId(id).onclick = onclick;
  addEventListener("view", update);
  update();
}
