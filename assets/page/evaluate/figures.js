// How a measure's figures and verdicts are written.

import { h } from "../dom.js";

const MARKS = { better: "✓ Better", worse: "✕ Worse", "no clear difference": "≈ No clear difference" };

export const amount = (metric, value) => (metric.unit === "%" ? `${Math.round(value * 100)}%` : value.toFixed(2));

export function signed(metric, value) {
  const size = metric.unit === "%" ? Math.abs(value * 100).toFixed(Math.abs(value) < 0.01 && value ? 1 : 0) : Math.abs(value).toFixed(2);
  return `${Number(size) ? (value < 0 ? "−" : "+") : ""}${size}`;
}

export const range = (metric, { low, high }, show = amount) => (low === null ? "too few to say" : `${show(metric, low)} to ${show(metric, high)}`);

export const verdict = (change) => h("span.verdict", { "data-verdict": change.verdict }, change.judged ? MARKS[change.verdict] : "Not judged");

// Control characters are invisible, and an untrained model writes many: draw them as their symbols.
export const visible = (text) => text.replace(/[\x00-\x08\x0b-\x1f]/g, (character) => String.fromCharCode(0x2400 + character.charCodeAt(0)));

export const oneLine = (text) => visible(text).replaceAll("\n", "↵ ");

// What an item gives, or a checkpoint got: over the whole suite, or in one category.
export const within = (holder, whole, category) => (category ? holder?.categories[category] : holder?.[whole]) ?? {};
