// What every page needs a script for: downloads from a disk, and a sign on what is cut off.

// On a page from a disk, a browser ignores `download` and shows a notebook as raw JSON. Nor may
// the page fetch the file. It may load a script, so each notebook is also one, which calls this.
function saveNotebook(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

addEventListener("click", (event) => {
  const link = event.target.closest('a[download][href$=".ipynb"]');
  if (link && location.protocol === "file:") {
    event.preventDefault();
    document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
  }
});

// A phone hides its scroll bars, so half of a formula can pass for the whole.
addEventListener("DOMContentLoaded", () => {
  const isEnglish = document.documentElement.lang === "en";
  const textContent = isEnglish ? "← Scroll sideways for the rest →" : "← 左右捲動可看到其餘部分 →";
  for (const box of document.querySelectorAll("article :is(.table-wrapper, .math-wrapper, .picture, .text_html)")) {
    const hint = Object.assign(document.createElement("div"), { textContent, hidden: true });
    hint.className = "scroll-hint";
    if (box.matches(".table-wrapper")) box.before(hint); // its end may be screens away
    else box.after(hint);
    const update = () => (hint.hidden = box.scrollWidth <= box.clientWidth + 1);
    const sizes = new ResizeObserver(update);
    [box, ...box.children].forEach((part) => sizes.observe(part));
  }
});
