// What all views share. Text from a record is only ever added as text nodes, so a prompt cannot
// become markup.

const byId = (id) => document.getElementById(id);

function el(tag, properties, ...children) {
  const { style, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  Object.assign(node.style, style);
  node.append(...children.filter((child) => child !== null));
  return node;
}

const note = (text, tag = "p") => el(tag, { className: "note" }, text);
const count = (number) => (number === null ? "unknown" : number.toLocaleString("en-US"));
const counted = (number, one, many = one + "s") => `${count(number)} ${number === 1 ? one : many}`;
const percent = (share) => (Number.isNaN(share) ? "–" : `${(100 * share).toFixed(1)}%`);
const promptOf = (sums) => sums.input_tokens + sums.cached_tokens + sums.cache_write_tokens;
const hitRatio = (sums) => sums.cached_tokens / promptOf(sums);

function money(dollars) {
  if (dollars === null) return "unknown";
  const size = Math.abs(dollars);
  if (size > 0 && size < 0.0001) return `${dollars < 0 ? "−" : ""}<$0.0001`;
  return `${dollars < 0 ? "−" : ""}$${size.toFixed(size < 1 ? 4 : 2)}`;
}

function duration(ms) {
  if (ms === null) return "–";
  const [unit, size] = [["d", 8.64e7], ["h", 3.6e6], ["min", 6e4], ["s", 1e3]].find(([, least]) => ms >= least) ?? [];
  return unit ? `${(ms / size).toFixed(1)} ${unit}` : `${Math.round(ms)} ms`;
}

function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function moment(time) {
  if (time === null) return "";
  const date = new Date(time);
  const now = new Date();
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString();
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const loss = (tokens, cost) => joined(counted(tokens, "token"), cost === null ? "" : money(cost));
const tierName = (tier) => ({ vram: "GPU", ram: "RAM" })[tier] ?? tier;

// The view is kept in the URL's fragment, so a reload, Back and a copied link all keep it.
const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
const hrefTo = (changes) => `#${queryOf({ ...currentView(), ...changes })}`;
const link = (changes, text, properties = {}) => el("a", { href: hrefTo(changes), ...properties }, text);

// A conversation is shown whole, whatever has led to it.
function conversationLink(conversation, text, request = "", properties = {}) {
  const cleared = { search: "", model: "", client: "", reason: "", outcome: "", pages: "" };
  return link({ ...cleared, conversation, request }, text, properties);
}

function bar(parts, total, kind = "") {
  const spans = parts.map(([className, size]) =>
    el("span", { className, style: { width: `${(100 * size) / total}%` } }));
  return el("div", { className: `bar ${kind}` }, ...spans);
}

const listRow = (name, figures, chart = null) =>
  el("li", {}, el("div", { className: "row" }, name, note(figures, "span")), chart);

// A column is its title, what to show of a row, and its classes: `number`, and `medium` or `wide` for
// the screen that it needs.
function table(columns, rows, properties = () => ({})) {
  const cell = (tag, content, className = "") => el(tag, { className }, content);
  const line = (row) =>
    el("tr", properties(row), ...columns.map(([, show, classes]) => cell("td", show(row), classes)));
  return [
    el("thead", {}, el("tr", {}, ...columns.map(([title, , classes]) => cell("th", title, classes)))),
    el("tbody", {}, ...rows.map(line)),
  ];
}

const TOKEN_COLUMNS = [
  ["Cache Read", (row) => count(row.cached_tokens), "number medium"],
  ["Cache Write", (row) => count(row.cache_write_tokens), "number wide"],
  ["Input", (row) => count(row.input_tokens), "number medium"],
  ["Output", (row) => count(row.output_tokens), "number wide"],
  ["Cost", (row) => (row.cost === null ? "–" : money(row.cost)), "number medium"],
];

const PART_NAMES = {
  cached: "from the cache",
  lost: "computed again",
  written: "new, and written to the cache",
  new: "new",
  skipped: "not computed",
};

// A prompt's tokens, as pairs of a class and a count.
function promptParts(record) {
  if (record.cached_tokens === null) return [];
  const lost = record.miss?.lost_tokens ?? 0;
  const written = Math.max(record.cache_write_tokens - lost, 0);
  const fresh = Math.max(record.prompt_tokens - record.cached_tokens - lost - written, 0);
  const parts = { cached: record.cached_tokens, lost, written, new: fresh, skipped: record.uncomputed_tokens };
  return Object.entries(parts).filter(([, tokens]) => tokens > 0);
}

const sentTokens = (record) => record.prompt_tokens + record.uncomputed_tokens;

function legend(parts) {
  const entries = parts.map(([className, tokens]) =>
    el("span", {}, el("i", { className }), `${count(tokens)} ${PART_NAMES[className]}`));
  return el("p", { className: "legend", hidden: entries.length === 0 }, ...entries);
}

