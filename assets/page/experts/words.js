// The words of this trade, as the panel, the tab and the plan use them.

import { defineTerms } from "../terms.js";

defineTerms({
  experts: "Some models keep many small networks, called experts, in each layer. For each token, a router picks a few of them, and the others rest.",
  activeParameters: "The numbers that one token passes through. The rest belong to experts that were not picked.",
  balance: "How evenly the work is spread. 100% means that every expert gets the same share; 25% is as if a quarter of them did it all.",
  unused: "Experts that no token counted here was sent to. A short reply leaves many unused.",
  hits: "How often a picked expert was already in memory, since this model was loaded.",
  fetched: "What had to be downloaded for each token read or written, on average since this model was loaded.",
  overlap: "The share of the work that went to the same experts. 100% means the very same use of them.",
});
