// Numbers as people read them.

function scaled(value, names) {
  let index = 0;
  while (value >= 999.5 && index < names.length - 1) {
    value /= 1000;
    index += 1;
  }
  return `${Number(value.toPrecision(3))}${names[index]}`;
}

export const bytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);
export const whole = (value) => Math.round(value).toLocaleString("en");
export const count = (value) =>
  value < 1e6 ? whole(value) : scaled(value / 1e6, [" million", " billion", " trillion"]);
export const speed = (value) => (value < 10 ? value.toFixed(1) : whole(value));
export const small = (value) => value.toLocaleString("en", { maximumSignificantDigits: 2 });

export function seconds(value) {
  if (value < 1) return `${Math.round(value * 1000)} ms`;
  if (value < 90) return `${value.toFixed(value < 10 ? 1 : 0)} s`;
  return value < 5400 ? `${Math.round(value / 60)} min` : `${(value / 3600).toFixed(1)} h`;
}
