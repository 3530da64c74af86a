// A private Space lets in only requests with its cookie, or with the `__sign` that its frame's address has. Where
// the browser blocks that cookie, this puts the signature on all that the page asks of its own server.
// It is not a module: api/signing.py puts it first in the page, with the scripts' paths in `data-modules`.

(() => {
  const signature = new URLSearchParams(location.search).get("__sign") ?? "";

  /** @param {string | URL} address */
  function signed(address) {
    const url = new URL(address, document.baseURI);
    if (url.origin !== location.origin || url.protocol === "blob:") return String(address);
    url.searchParams.set("__sign", signature);
    return url.href;
  }

  const modules = (document.currentScript?.dataset.modules ?? "").split(" ").map((path) => new URL(path, document.baseURI).href);
  const map = Object.assign(document.createElement("script"), { type: "importmap" });
  map.textContent = JSON.stringify({ imports: Object.fromEntries(modules.map((address) => [address, signed(address)])) });
  document.currentScript?.after(map);

  const plainFetch = window.fetch;
  window.fetch = (wanted, options) => plainFetch(wanted instanceof Request ? new Request(signed(wanted.url), wanted) : signed(wanted), options);

  for (const [kind, name] of /** @type {const} */ ([[HTMLLinkElement, "href"], [HTMLScriptElement, "src"], [HTMLImageElement, "src"]])) {
    const plain = Object.getOwnPropertyDescriptor(kind.prototype, name);
    Object.defineProperty(kind.prototype, name, {
      ...plain,
      set(address) {
        plain?.set?.call(this, signed(address));
      },
    });
  }

  // Links that come as text, and are only then put in the page.
  const plainAppend = document.head.appendChild.bind(document.head);
  document.head.appendChild = (node) => {
    if (node instanceof HTMLLinkElement && node.href) node.setAttribute("href", signed(node.href));
    return plainAppend(node);
  };
})();
