// The part of the page that the visitor can see. On huggingface.co the page is in a frame that is as tall as its
// content, and the site around it scrolls. There, `innerHeight` and `position: fixed` mean the whole frame.

const STRIPS = 40; // an observer reports only at its thresholds, so each of these watches a slice of the frame
const THRESHOLDS = Array.from({ length: 21 }, (_, step) => step / 20);
const FLOATING = ".go, .offline, .cell-items"; // the styles place these by `--above` and `--below`

/** The pixels of the frame that are off the screen. */
const cut = { above: 0, below: 0 };

/** Give the top and bottom of the screen, as `getBoundingClientRect` counts. */
export const screenEdges = () => ({ top: cut.above, bottom: innerHeight - cut.below });

/** Follow the scrolling of the site around this page, if there is one. It needs no help from that site. */
export function watchScreen() {
  if (window === window.top) return;
  document.documentElement.toggleAttribute("data-framed", true);
  const style = document.head.appendChild(document.createElement("style"));
  const ruler = document.body.appendChild(Object.assign(document.createElement("div"), { className: "stepscope ruler" }));
  const strips = Array.from({ length: STRIPS }, () => ruler.appendChild(document.createElement("div")));
  /** @type {Map<Element, DOMRectReadOnly>} what can be seen of each strip */
  const seen = new Map();

  /** @param {IntersectionObserverEntry[]} entries */
  function note(entries) {
    for (const { target, isIntersecting, intersectionRect } of entries) {
      if (isIntersecting) seen.set(target, intersectionRect);
      else seen.delete(target);
    }
    if (!seen.size) return;
    cut.above = Math.min(...[...seen.values()].map(({ top }) => top));
    cut.below = Math.max(0, innerHeight - Math.max(...[...seen.values()].map(({ bottom }) => bottom)));
    style.textContent = `${FLOATING} { --above: ${cut.above}px; --below: ${cut.below}px; }`;
  }

  const observer = new IntersectionObserver(note, { threshold: THRESHOLDS });
  new ResizeObserver(() => {
    observer.disconnect();
    for (const strip of strips) observer.observe(strip);
  }).observe(ruler);
}
