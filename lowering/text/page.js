// A row is a number: four times the position of its text, plus its kind.
const data = JSON.parse(document.getElementById("data").textContent);
const [SAME, ADDED, REMOVED, IN_PROSE] = [0, 1, 2, 3];
const textOf = row => data.texts[row >> 2], originOf = row => data.origins[row >> 2], kindOf = row => row & 3;
const ROWS_IN_A_BLOCK = 100;

function grammar(comment, keyword, type) {
  const tokens = {comment, string: /""".*?(?:"""|$)|"(?:[^"\\]|\\.)*"|'[^']*'/, keyword, type};
  Object.assign(tokens, {number: /(?<![\w%])\d[\w.]*/, call: /\b\w+(?=\()/});
  return new RegExp(Object.entries(tokens).map(([name, each]) => `(?<${name}>${each.source})`).join("|"), "g");
}
const TDSL_TYPE = /\b(?:[usf]\d+|bool|index|qa?symm\w+)(?:x\d+)?\b/;
const TDSL = grammar(
  /#.*/, /\b(?:def|return|assert|if|elif|else|for|in|is|and|or|not|lambda|from|import|as|None|True|False)\b/, TDSL_TYPE);
const IR = grammar(/\bline=\d+/, /(?<=^\s*)[a-z][\w-]*|\b(?:in|from|to|of|over|per|at|until|else|by)\b/, TDSL_TYPE);
const C = grammar(
  /\/\*.*?(?:\*\/|$)|\/\/.*/,
  /^#\w+|\b(?:const|static|inline|typedef|return|if|else|for|do|while|break|__(?:kernel|global|local|private))\b/,
  /\b(?:\w+_t|__m\w+|void|INDEX|(?:u?(?:char|short|int|long)|float|double|half|bool)\d*)\b/);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(text, language) {
  const pieces = [];
  let done = 0;
  for (const found of text.matchAll(language)) {
    const className = Object.keys(found.groups).find(name => found.groups[name]);
    pieces.push(text.slice(done, found.index), element("span", {className}, found[0]));
    done = found.index + found[0].length;
  }
  return [...pieces, text.slice(done)];
}

let isChosen = row => false;

// Rows in blocks. A block is an empty box of about the right height until it comes into view.
class Listing {
  constructor(parent, rows, language) {
    Object.assign(this, {rows, language, blocks: [], parent, isDiff: language === IR, visited: -1});
    const draw = entry => entry.isIntersecting && this.draw(this.blocks.indexOf(entry.target));
    const observer = new IntersectionObserver(entries => entries.forEach(draw));
    for (let start = 0; start < rows.length; start += ROWS_IN_A_BLOCK) {
      const block = element("div", {style: `min-height: ${1.5 * Math.min(ROWS_IN_A_BLOCK, rows.length - start)}em`});
      this.blocks.push(block);
      observer.observe(block);
    }
    parent.append(this.box = element("div", {className: "text"}, ...this.blocks));
    this.draw(0);
  }

  draw(number) {
    const block = this.blocks[number], start = number * ROWS_IN_A_BLOCK;
    if (!block || block.firstChild) return;
    block.append(...this.rows.slice(start, start + ROWS_IN_A_BLOCK).map((row, k) => this.drawn(row, start + k + 1)));
  }

  drawn(row, lineNumber) {
    const kind = kindOf(row), prose = this.language === C ? "comment" : "string";
    const text = textOf(row);
    const pieces = kind === IN_PROSE ? [element("span", {className: prose}, text)] : coloured(text, this.language);
    const made = element("div", {className: "row", row}, ...pieces);
    made.classList.toggle("added", kind === ADDED);
    made.classList.toggle("removed", kind === REMOVED);
    made.classList.toggle("chosen", isChosen(row));
    made.dataset.mark = this.isDiff ? " +-"[kind] : lineNumber;
    if (originOf(row)) made.dataset.line = originOf(row);
    if (this.language === TDSL) made.tabIndex = 0;
    return made;
  }

  // Scrolls to the next chosen row after the one that it went to last.
  visitNext() {
    const later = this.rows.findIndex((row, k) => k > this.visited && isChosen(row));
    this.visited = later < 0 ? this.rows.findIndex(isChosen) : later;
    if (this.visited < 0) return;
    const number = Math.floor(this.visited / ROWS_IN_A_BLOCK), scroller = this.isDiff ? this.box : this.parent;
    [number - 1, number].forEach(each => this.draw(each));
    const row = this.blocks[number].children[this.visited % ROWS_IN_A_BLOCK];
    scroller.scrollTop = row.offsetTop - scroller.clientHeight / 3;
  }
}

const source = new Listing(document.getElementById("source"), data.source, TDSL);
const code = new Listing(document.getElementById("code"), data.code, C);
const passes = data.passes.map((pass, k) => {
  const summary = element("summary", {}, pass.name, " ", element("small", {}, pass.note));
  const details = element("details", {open: !k}, summary);
  const listing = new Listing(document.getElementById("passes").appendChild(details), pass.rows, IR);
  details.addEventListener("toggle", () => details.open && listing.visitNext());
  return listing;
});

// Highlights the rows that pass the test, and brings one into view in each listing but the one that was clicked.
function choose(test, clicked) {
  isChosen = row => kindOf(row) !== REMOVED && test(row);
  for (const each of document.querySelectorAll(".row")) each.classList.toggle("chosen", isChosen(each.row));
  for (const pass of passes) pass.parent.firstChild.classList.toggle("chosen", pass.rows.some(isChosen));
  for (const listing of [source, code, ...passes]) {
    listing.visited = -1;
    if (!listing.box.contains(clicked) && listing.parent.open !== false) listing.visitNext();
  }
  const count = listings => listings.reduce((sum, listing) => sum + listing.rows.filter(isChosen).length, 0);
  return `${count(passes)} lines of IR and ${count([code])} of code`;
}

const statusLine = document.getElementById("status");
let sought = "";
for (const type of ["click", "focusin"]) {
  document.addEventListener(type, event => {
    const clicked = event.target.closest("[data-line]"), line = Number(clicked?.dataset.line);
    if (!line) return;
    statusLine.textContent = `Line ${line} became ${choose(row => originOf(row) === line, clicked)}.`;
    sought = "";
  });
}
document.getElementById("find").addEventListener("keydown", ({key, target: {value}}) => {
  if (key !== "Enter" || !value) return;
  if (value === sought) [source, code, ...passes.filter(pass => pass.parent.open)].forEach(each => each.visitNext());
  else statusLine.textContent = `Found in ${choose(row => textOf(row).includes(value), null)}.`;
  sought = value;
});
