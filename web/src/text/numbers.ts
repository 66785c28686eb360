const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const rounded = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const bytes = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });
const signed = new Intl.NumberFormat("en", { style: "percent", signDisplay: "exceptZero" });
const times = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];

export const formatNumber = (value: number) => (value < 1e6 ? exact : compact).format(value);

/** Rounded down, so that only all is 100%. */
export const formatShare = (share: number) => `${Math.floor(share * 100 + 1e-9)}%`;

/** A little never reads as none. */
export const formatPart = (share: number) =>
  share > 0 && share < 0.01 ? "<1%" : formatShare(share);

export const count = (amount: number, noun: string) =>
  `${exact.format(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function formatDuration(seconds: number): string {
  if (seconds === 0) return "0 s";
  if (seconds < 0.01) return `${rounded.format(seconds * 1000)} ms`;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${rounded.format(seconds)} s`;
  if (seconds < 7200) return `${rounded.format(seconds / 60)} min`;
  return `${rounded.format(seconds / 3600)} h`;
}

function formatBytes(size: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), BYTE_UNITS.length - 1);
  return `${bytes.format(size / 1000 ** power)} ${BYTE_UNITS[power]}`;
}

/** A metric's name carries its unit: `cpu_seconds`, `bytes_read`. */
export function formatMetric(name: string, value: number): string {
  const words = name.replace(/:.*/s, "").split("_");
  if (words.includes("seconds")) return formatDuration(value);
  if (words.includes("share")) return percent.format(value);
  return words.includes("bytes") ? formatBytes(value) : formatNumber(value);
}

/** How far `after` is from `before`: "+12%", "−40%", "×200". */
export function formatChange(before: number, after: number): string {
  if (before === after) return "same";
  if (before <= 0) return after > before ? "up" : "down";
  const ratio = after / before;
  if (ratio > 0 && ratio <= 0.1) return `÷${times.format(1 / ratio)}`;
  return ratio >= 2 ? `×${times.format(ratio)}` : signed.format(ratio - 1).replace("-", "−");
}
