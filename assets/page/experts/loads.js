// Sums over routes. A route is one token's choices: for each expert layer, the experts that its router picked.

export class Loads {
  constructor(width, routes = []) {
    this.width = width;
    this.counts = []; // by layer, then by expert
    this.tokens = 0;
    routes.forEach((route) => this.add(route));
  }

  add(route) {
    this.tokens += 1;
    route.forEach((picked, layer) => {
      const row = (this.counts[layer] ??= Array(this.width).fill(0));
      for (const expert of picked) if (expert < this.width) row[expert] += 1;
    });
  }

  // Of the tokens, the share that went to this expert.
  share(layer, expert) {
    return this.tokens ? this.counts[layer][expert] / this.tokens : 0;
  }

  // As the server's: the exponential of each layer's entropy, over its number of experts.
  get balance() {
    const effective = (row) => Math.exp(-sum(shares(row).map((share) => share && share * Math.log(share))));
    return mean(this.counts.map(effective)) / this.width;
  }

  get unused() {
    return sum(this.counts.map((row) => row.filter((count) => !count).length));
  }
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
export const mean = (values) => sum(values) / values.length;
export const percent = (share) => `${Math.round(100 * share)}%`;

function shares(row) {
  const total = sum(row) || 1;
  return row.map((count) => count / total);
}

// For each layer, the share of its work that both give to the same experts.
export function overlaps(first, second) {
  return first.counts.map((row, layer) => {
    const theirs = shares(second.counts[layer]);
    return sum(shares(row).map((share, expert) => Math.min(share, theirs[expert])));
  });
}

// For each token of one text, the share of its picks on which two checkpoints agree.
export function agreements(first, second) {
  const shared = (picked, theirs) => picked.filter((expert) => theirs.includes(expert)).length / picked.length;
  return first.map((route, index) => mean(route.map((picked, layer) => shared(picked, second[index][layer]))));
}

// The experts that `own` leans on most, beyond what any of `others` does.
export function favourites(own, others, count) {
  const cells = own.counts.flatMap((row, layer) =>
    row.map((_, expert) => {
      const [share, rival] = [own, others].map((group) => Math.max(...[group].flat().map((loads) => loads.share(layer, expert))));
      return { layer, expert, share, rival };
    }),
  );
  const lead = ({ share, rival }) => share - rival;
  return cells.filter((cell) => lead(cell) > 0).sort((a, b) => lead(b) - lead(a)).slice(0, count);
}
