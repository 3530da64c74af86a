// How a token and its probability are shown.

import { h } from "../dom.js";
import * as format from "../format.js";

const SURE = [0.5, 0.15, 0.03]; // as in stepscope/ui/report.py
const LEVELS = ["sure: over 50%", "likely: 15–50%", "unsure: 3–15%", "a long shot: under 3%"];

export const level = (logprob) => SURE.filter((bound) => logprob < Math.log(bound)).length;

export function chance(logprob) {
  const percent = 100 * Math.exp(logprob);
  if (percent > 99) return "over 99%";
  if (percent >= 1) return `${Number(percent.toPrecision(2))}%`;
  if (percent > 1e-12) return `1 in ${format.count(Number((100 / percent).toPrecision(2)))}`;
  return `1 in 10${[...String(Math.round(-logprob / Math.LN10))].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit]).join("")}`;
}

// Control characters are invisible, and an untrained model writes many: draw them as their symbols.
export const visible = (text) =>
  text.replace(/[\x00-\x08\x0b-\x1f]/g, (character) => String.fromCharCode(0x2400 + character.charCodeAt(0)));

// A token on its own, where a space or a new line would not be seen.
export const spelt = (text) => visible(text.replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll(" ", "·")) || "∅";

export const piece = (text) => h("code.piece", {}, spelt(text));

export const legend = () => LEVELS.map((words, sure) => h("span.token", { "data-sure": sure }, words));
