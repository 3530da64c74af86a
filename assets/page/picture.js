// Save a card as a PNG. The browser lays out a copy at a fixed width, and its boxes and words are painted where they fell.
// Drawing HTML through an SVG image would be shorter, but that loses the page's styles and fonts.

const SCALE = 2;
const MARGIN = 20;

/**
 * @param {HTMLElement} card
 * @param {string} name of the file
 */
export function savePicture(card, name) {
  const copy = /** @type {HTMLElement} */ (card.cloneNode(true));
  copy.classList.add("pictured"); // which sets its width, and hides its controls
  card.after(copy);
  const canvas = paint(copy);
  copy.remove();
  canvas.toBlob((blob) => {
    if (!blob) return;
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

/** @param {HTMLElement} card */
function paint(card) {
  const box = card.getBoundingClientRect();
  const size = { width: SCALE * (box.width + 2 * MARGIN), height: SCALE * (box.height + 2 * MARGIN) };
  const canvas = Object.assign(document.createElement("canvas"), size);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = getComputedStyle(card).backgroundColor;
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.scale(SCALE, SCALE);
  pen.translate(MARGIN - box.left, MARGIN - box.top);
  paintElement(pen, card);
  return canvas;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Element} element
 */
function paintElement(pen, element) {
  const style = getComputedStyle(element);
  pen.fillStyle = style.backgroundColor;
  for (const { x, y, width, height } of element.getClientRects()) {
    pen.beginPath();
    pen.roundRect(x, y, width, height, parseFloat(style.borderRadius) || 0);
    pen.fill();
  }
  for (const child of element.childNodes) {
    if (child instanceof Element) paintElement(pen, child);
    if (child instanceof Text) paintText(pen, child, style);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Text} text
 * @param {CSSStyleDeclaration} style
 */
function paintText(pen, text, style) {
  pen.fillStyle = style.color;
  pen.font = `${style.fontStyle} ${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
  const range = document.createRange();

  /** Paint a word whole, so that its letters join. One that is broken over two lines goes letter by letter. */
  function paintPiece(/** @type {string} */ piece, /** @type {number} */ start) {
    range.setStart(text, start);
    range.setEnd(text, start + piece.length);
    const boxes = [...range.getClientRects()].filter(({ width }) => width > 0);
    const letters = boxes.length > 1 ? [...new Intl.Segmenter().segment(piece)] : [];
    if (letters.length > 1) {
      for (const { segment, index } of letters) paintPiece(segment, start + index);
    } else if (boxes.length) {
      const { left, top, width } = boxes[0];
      pen.fillText(piece, left, top + pen.measureText(piece).fontBoundingBoxAscent, width);
    }
  }

  for (const word of text.data.matchAll(/\S+/g)) paintPiece(word[0], word.index);
}
