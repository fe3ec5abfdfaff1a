// The text of one stage. It may have tens of thousands of rows, so they are coloured only as they come into view.

const CHUNK_ROWS = 100;
// Each group has the name that Pygments gives such a token, so one style sheet serves the source too.
const TOKEN = new RegExp([
  /(?<c1>\/\/.*|(?:^|\s);\s.*)/,
  /(?<s>"(?:[^"\\]|\\.)*")/,
  /(?<nv>%[\w.#]+|\b[vsa](?:\d+\b|\[\d+:\d+\]))/,
  /(?<kt>\b(?:memref|vector)<(?:[^<>]|<[^<>]*>)*>)/,
  /(?<k>(?<=^\s*(?:%\S+ = |@!?%\w+ )?)\b[a-z][\w.:]*(?=[\s;(]|$))/,
  /(?<mi>(?<![\w.$])-?\d[\w.]*)/,
].map((part) => part.source).join("|"), "g");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function* tokens(text) {
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    yield text.slice(end, match.index);
    yield element("span", kind, match[0]);
    end = match.index + match[0].length;
  }
  yield text.slice(end);
}

class Listing {
  // `keys` has the key of each row's line in the source, or 0.
  constructor(box, { rows, keys }) {
    this.box = box;
    this.keys = keys;
    this.rows = rows.map((text, index) => {
      const row = element("div", "row", element("span", "number", index + 1), text);
      if (keys[index]) row.dataset.key = keys[index];
      return row;
    });
    const observer = new IntersectionObserver((entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        for (const row of target.children) row.lastChild.replaceWith(...tokens(row.lastChild.textContent));
      }
    }, { root: box, rootMargin: "400px" });
    const columns = rows.reduce((most, text) => Math.max(most, text.length), 0);
    for (let first = 0; first < rows.length; first += CHUNK_ROWS) {
      const chunk = element("div", "chunk", ...this.rows.slice(first, first + CHUNK_ROWS));
      chunk.style.cssText = `width: ${columns + 9}ch; height: calc(${chunk.children.length} * var(--row))`;
      observer.observe(box.appendChild(chunk));
    }
  }

  // The first row of each run of a line's code.
  runs(key) {
    return [...this.keys.keys()].filter((row) => this.keys[row] === key && this.keys[row - 1] !== key);
  }

  scrollTo(row) {
    const rowHeight = parseFloat(getComputedStyle(this.box).getPropertyValue("--row"));
    this.box.scrollTop = row * rowHeight - this.box.clientHeight / 4;
  }
}
