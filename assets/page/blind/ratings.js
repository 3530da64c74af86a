// The table of ratings. It names checkpoints, so it is out of the page while a round is open.

import { fill, h, setText } from "../dom.js";
import * as format from "../format.js";
import { term } from "../terms.js";

export class Ratings {
  constructor(app) {
    this.app = app;
    this.count = h("span");
    this.body = h("div.lists");
    const words = h("p.aside", {}, this.count, "A higher ", term("rating", "rating"), " wins more often. Where two bars overlap, the order is not settled.");
    this.element = h("section.ratings.card", { "aria-label": "Ratings" }, h("div.title", {}, h("h2", {}, "Everyone's votes so far"), words), this.body);
  }

  // It keeps its height, so that nothing moves.
  hide() {
    this.asked = null;
    this.body.style.minHeight = `${this.body.offsetHeight}px`;
    fill(this.body, h("p.empty", {}, "The ratings come back after your vote."));
  }

  // `played` are the ids of the last round's A and B.
  async show(played = []) {
    const asked = (this.asked = {});
    const { votes, ratings, error } = await this.app.server.json("blind/ratings").catch((error) => ({ error }));
    if (asked !== this.asked) return;
    this.body.style.minHeight = "";
    if (error) return fill(this.body, h("p.notice", { role: "alert" }, error.message));
    setText(this.count, votes ? `${format.whole(votes)} ${votes === 1 ? "vote" : "votes"}. ` : "");
    if (!ratings.length) return fill(this.body, h("p.empty", {}, "Nobody has voted yet. Yours can be the first."));
    const groups = [...Map.groupBy(ratings, (row) => row.group).values()];
    const apart = () => h("p.remark", {}, "These have not met the ones above, so the two lists cannot be compared.");
    fill(this.body, groups.flatMap((rows, at) => [at > 0 && apart(), table(rows, played)]));
  }
}

function table(rows, played) {
  const [least, most] = [Math.min(...rows.map((row) => row.low)), Math.max(...rows.map((row) => row.high))];
  const percent = (points) => `${(100 * points) / (most - least)}%`;
  const line = (row) => {
    const letter = "AB"[played.indexOf(row.model)];
    const bar = h("span.reach", { style: `left: ${percent(row.low - least)}; width: ${percent(row.high - row.low)}` });
    return h(
      "tr",
      letter ? { "data-letter": letter } : {},
      h("th", { scope: "row" }, row.label, letter && h("span.letter", { role: "img", "aria-label": `, which was ${letter}` }, letter)),
      h("td.value", {}, h("b", {}, format.whole(row.value)), h("span.aside", {}, ` ± ${format.whole(row.high - row.value)}`)),
      h("td.scale", {}, h("div", { role: "img", "aria-label": `From ${format.whole(row.low)} to ${format.whole(row.high)}` }, bar)),
      h("td.record.aside", {}, `${row.won} won · ${row.lost} lost · ${row.tie} tied · ${row.both_bad} both bad`),
    );
  };
  const headings = ["Checkpoint", "Rating", term("reach", "Where it may really lie"), "Rounds"];
  return h("table", { "aria-label": "Ratings, best first" }, h("thead", {}, h("tr", {}, headings.map((name) => h("th", { scope: "col" }, name)))), h("tbody", {}, rows.map(line)));
}
