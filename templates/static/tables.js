// A table sorts by any column, and a long one has a filter.

const ROWS_WITHOUT_FILTER = 6;
const byName = new Intl.Collator("en", { numeric: true }).compare;

// A number, a text, or null for what is unknown.
function sortKey(cell) {
  const text = cell.textContent.trim();
  if (cell.dataset.value) return +cell.dataset.value;
  if (["", "unknown", "-", "–"].includes(text)) return null;
  return /^[+−]?\d[\d,]*(\.\d+)?%?$/.test(text) ? parseFloat(text.replaceAll(",", "").replace("−", "-")) : text;
}

class SortedTable {
  constructor(table) {
    Object.assign(this, { table, rows: [...table.tBodies[0].rows], column: null, way: 1 });
    this.headings = [...table.tHead.rows[0].cells];
    if (this.rows.length > 1) this.headings.forEach((heading, column) => {
      heading.replaceChildren(make("button", { onclick: () => this.turn(column) }, heading.textContent));
    });
    this.count = make("output", { className: "muted" });
    this.input = make("input", { type: "search", placeholder: "Filter the rows", ariaLabel: "Filter the rows" });
    this.input.oninput = () => this.filter(this.input.value);
    if (this.rows.length > ROWS_WITHOUT_FILTER) table.before(make("div", { className: "filter" }, this.input, this.count));
  }

  // Figures come with the largest first, and names from A.
  turn(column) {
    const hasFigures = column && this.rows.some((row) => typeof sortKey(row.cells[column]) === "number");
    this.sort(column, column === this.column ? -this.way : hasFigures ? -1 : 1);
  }

  sort(column, way) {
    Object.assign(this, { column, way });
    const keyed = this.rows.map((row) => [sortKey(row.cells[column]), row]);
    keyed.sort(([a], [b]) => {
      const rank = (key) => (key === null ? 2 : typeof key === "number" ? 0 : 1);
      return rank(a) - rank(b) || way * (typeof a === "string" ? byName(a, b) : a - b);
    });
    this.table.tBodies[0].append(...keyed.map(([, row]) => row));
    this.headings.forEach((heading, each) => {
      heading.ariaSort = each === column ? (way > 0 ? "ascending" : "descending") : null;
    });
  }

  filter(text) {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    this.input.value = text;
    for (const row of this.rows) {
      row.words ??= [...row.cells].map((cell) => cell.textContent.toLowerCase()).join("\n");
      row.hidden = !words.every((word) => row.words.includes(word));
    }
    const shown = this.rows.filter((row) => !row.hidden).length;
    this.count.value = words.length ? `${shown} of ${this.rows.length} rows` : "";
  }
}
