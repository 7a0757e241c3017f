// Reads the series that series.rs writes.

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const TOP_LEVEL = 4095;

/** Each bucket as [least, mean, greatest], or null if it has no value. */
function bucketsOf(series) {
  if (series.decoded) return series.decoded;
  const { buckets: text, least, most } = series;
  const step = (most - least) / TOP_LEVEL;
  // Digits finer than a step would only be noise.
  const decimals = clamp(Math.floor(-Math.log10(step)), 0, 20);
  const valueAt = (at) => {
    const level = 64 * DIGITS.indexOf(text[at]) + DIGITS.indexOf(text[at + 1]);
    if (level === 0 || level === TOP_LEVEL) return level === 0 ? least : most;
    return Math.round((least + level * step) * 10 ** decimals) / 10 ** decimals;
  };
  series.decoded = [];
  for (let at = 0; at < text.length; ) {
    const [length, offsets] = { ".": [1], "=": [3, [1, 1, 1]] }[text[at]] ?? [6, [0, 2, 4]];
    series.decoded.push(offsets?.map((offset) => valueAt(at + offset)) ?? null);
    at += length;
  }
  return series.decoded;
}

/** What each of `width` columns shows of the time in view. Every bucket gets at least one. */
function columnsOf(series, width) {
  const columns = new Array(width).fill(null);
  if (!series) return columns;
  const scale = width / (view.to - view.from);
  bucketsOf(series).forEach((bucket, index) => {
    const from = series.from + index * series.width;
    const to = from + series.width;
    if (!bucket || to < view.from || from > view.to) return;
    if (to === view.from || (from === view.to && view.to < whole.to)) return;
    const first = clamp(Math.round((from - view.from) * scale), 0, width - 1);
    const end = clamp(Math.round((to - view.from) * scale), first + 1, width);
    const [least, mean, most] = bucket;
    for (let x = first; x < end; x++) {
      const column = (columns[x] ??= { least, mean: 0, most, count: 0 });
      column.least = Math.min(column.least, least);
      column.most = Math.max(column.most, most);
      column.mean += (mean - column.mean) / ++column.count;
    }
  });
  return columns;
}

/** The median of a track outside its contentions, or null. */
function usualLevel({ values, baseline }) {
  const isContended = (time) => baseline && bucketsOf(baseline)[Math.floor((time - baseline.from) / baseline.width)];
  const isQuiet = (bucket, index) => bucket && !isContended(values.from + (index + 0.5) * values.width);
  const means = bucketsOf(values).filter(isQuiet).map(([, mean]) => mean);
  return means.sort((a, b) => a - b)[means.length >> 1] ?? null;
}
