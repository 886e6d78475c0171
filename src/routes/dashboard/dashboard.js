// Text from the server is only ever added as text nodes, so a prompt cannot become markup.

const byId = (id) => document.getElementById(id);
const state = { pages: [null], older: null, chosen: null, turn: 0, drawn: {}, treeDue: 0 };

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
  const [unit, size] = [["h", 3.6e6], ["min", 6e4], ["s", 1e3]].find(([, least]) => ms >= least) ?? [];
  return unit ? `${(ms / size).toFixed(1)} ${unit}` : `${Math.round(ms)} ms`;
}

function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? date.toLocaleTimeString() : date.toLocaleString();
}

class Refused extends Error {}

async function call(path, query = {}) {
  const key = sessionStorage.getItem("key");
  const given = Object.entries(query).filter(([, value]) => value);
  const reply = await fetch(`v1/cache/${path}?${new URLSearchParams(given)}`, {
    headers: key ? { Authorization: `Bearer ${key}` } : {},
  });
  if (reply.ok) return reply;
  const { message } = (await reply.json()).error;
  throw reply.status === 401 ? new Refused(message) : new Error(message);
}

const read = async (path, query) => (await call(path, query)).json();

// Leaves a part alone while its data is the same, and keeps the focus where it is not.
function draw(id, data, make) {
  const text = JSON.stringify(data);
  if (state.drawn[id] === text) return;
  state.drawn[id] = text;
  const focused = byId(id).contains(document.activeElement) && document.activeElement.id;
  byId(id).replaceChildren(...make(data));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function chart(summary, title, measure, show, top) {
  const known = new Map(summary.steps.map((step) => [step.start, measure(step)]));
  const most = top ?? Math.max(...known.values(), Number.MIN_VALUE);
  const bars = [];
  for (let start = summary.since; start < summary.until; start += summary.step) {
    const value = known.get(start) ?? null;
    const height = value === null ? "0" : `max(2px, ${(100 * value) / most}%)`;
    const label = value === null ? "" : `${moment(1000 * start)}: ${show(value)}`;
    bars.push(el("span", { title: label, style: { height } }));
  }
  return [
    el("div", { className: "chart", role: "img", ariaLabel: `${title} over time` }, ...bars),
    el("div", { className: "axis" }, note(`1 ${byId("range").value} ago`, "span"), note("now", "span")),
  ];
}

function tiles(summary) {
  const { totals } = summary;
  const tile = (title, measure, show, detail, top) =>
    el("div", { className: "card" },
      el("h2", {}, title),
      el("p", { className: "figure" }, show(measure(totals))),
      note(detail),
      ...chart(summary, title, measure, show, top));
  const unpriced = totals.requests - totals.priced_requests - totals.unreported_requests;
  let spent = `${money(totals.cost)} spent`;
  if (unpriced > 0) spent += `; ${count(unpriced)} with no price`;
  if (totals.cost === null) spent = unpriced > 0 ? "The model has no price; see --prices" : "Nothing spent";
  if (totals.cost === null && totals.unreported_requests > 0) spent = "The usage is not reported";
  const second = summary.gateway
    ? tile("Money lost", (sums) => (sums.requests > 0 ? sums.lost_cost : 0), money, "Through misses")
    : tile("Time saved", (sums) => sums.saved_ms, duration, "Estimated from prefill speed");
  return [
    tile("Hit ratio", hitRatio, percent, `of ${counted(promptOf(totals), "prompt token")}`, 1),
    second,
    tile("Money saved", (sums) => (sums.requests > 0 ? sums.saved_cost : 0), money, spent),
    tile("Requests", (sums) => sums.requests, count, counted(totals.misses, "miss", "misses")),
  ];
}

function bar(parts, total) {
  const spans = parts.map(([className, size]) =>
    el("span", { className, style: { width: `${(100 * size) / total}%` } }));
  return el("div", { className: "bar" }, ...spans);
}

function prefills(list) {
  return list.map(({ id, total, cache, processed, time_ms }) =>
    el("li", {},
      el("div", { className: "row" },
        el("span", {}, id),
        note(`${count(processed)} of ${counted(total, "token")} · ${duration(time_ms)}`, "span")),
      bar([["cached", cache], ["new", processed - cache]], total)));
}

function causes(list) {
  if (list.length === 0) return [note("No misses in this time.", "li")];
  const key = list.every((cause) => cause.lost_cost > 0) ? "lost_cost" : "lost_tokens";
  const most = Math.max(...list.map((cause) => cause[key]));
  return list.map((cause) => {
    const cost = cause.lost_cost === null ? "" : ` · ${money(cause.lost_cost)}`;
    const onclick = () => showOnly(cause.reason);
    return el("li", {},
      el("div", { className: "row" },
        el("button", { id: `cause-${cause.reason}`, className: "link", onclick }, cause.reason),
        note(`${counted(cause.requests, "request")} · ${counted(cause.lost_tokens, "token")}${cost}`, "span")),
      bar([["lost", cause[key]]], most));
  });
}

function tree({ spans, truncated }) {
  if (spans.length === 0) return [note("Nothing is cached yet.", "li")];
  const rows = spans.map(({ depth, tokens, tiers, text, bytes: size, text_withheld: isWithheld }) => {
    const style = { paddingLeft: `${14 * Math.min(Math.max(depth - 1, 0), 10)}px` };
    const where = tiers.map((tier) => ({ vram: "GPU", ram: "RAM" })[tier] ?? tier).join(" + ");
    return el("li", { style, ariaLevel: depth + 1 },
      el("code", { title: text }, (depth > 0 ? "└ " : "") + (isWithheld ? "(not shown: sent with a salt or store: false)" : text)),
      note(`${counted(tokens, "token")} · ${bytes(size)} · ${where}`, "span"));
  });
  return truncated ? [...rows, note("There is more than is shown.", "li")] : rows;
}

// A column is its title, what to show of a row, and whether that is a number.
function table(columns, rows, properties = () => ({})) {
  const cell = (tag, isNumber, content) => el(tag, { className: isNumber ? "number" : "" }, content);
  const line = (row) =>
    el("tr", properties(row), ...columns.map(([, show, isNumber]) => cell("td", isNumber, show(row))));
  return [
    el("thead", {}, el("tr", {}, ...columns.map(([title, , isNumber]) => cell("th", isNumber, title)))),
    el("tbody", {}, ...rows.map(line)),
  ];
}

const TOKEN_COLUMNS = [
  ["Cache Read", (row) => count(row.cached_tokens), true],
  ["Cache Write", (row) => count(row.cache_write_tokens), true],
  ["Input", (row) => count(row.input_tokens), true],
  ["Output", (row) => count(row.output_tokens), true],
  ["Cost", (row) => money(row.cost), true],
];

function tenants(rows) {
  return table([
    ["Tenant", (row) => row.tenant.replace(/^name /, "") || "(no key)"],
    ["Requests", (row) => count(row.requests), true],
    ["Misses", (row) => count(row.misses), true],
    ["Hit ratio", (row) => percent(hitRatio(row)), true],
    ...TOKEN_COLUMNS,
    ["Saved", (row) => money(row.saved_cost), true],
  ], rows);
}

function promptParts(record) {
  if (record.cached_tokens === null) return [];
  const lost = record.miss?.lost_tokens ?? 0;
  const fresh = record.prompt_tokens - record.cached_tokens - lost;
  return [["cached", record.cached_tokens], ["lost", lost], ["new", fresh]];
}

function requests({ records, chosen }) {
  const opener = (row) =>
    el("button", { id: `open-${row.id}`, className: "link", onclick: () => choose(row) }, moment(row.time));
  return table([
    ["Time", opener],
    ["Miss", (row) => el("span", { className: "miss" }, row.miss?.reason ?? "")],
    ["Prompt", (row) => bar(promptParts(row), row.prompt_tokens)],
    ...TOKEN_COLUMNS,
    ["First token", (row) => duration(row.ttft_ms), true],
    ["Tier", (row) => row.tier ?? ""],
    ["Conversation", (row) => el("code", {}, row.conversation.slice(0, 6))],
    ["Client", (row) => row.client ?? ""],
  ], records, (row) => (row.id === chosen ? { ariaCurrent: "true" } : {}));
}

// Marks what lies between the start and the end that two excerpts share.
function highlighted(text, other) {
  const [own, theirs] = [[...text], [...other]];
  const shorter = Math.min(own.length, theirs.length);
  let start = 0;
  while (start < shorter && own[start] === theirs[start]) start++;
  let end = 0;
  while (start + end < shorter && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const signs = { " ": "·", "\n": "↵\n", "\r": "␍", "\t": "→" };
  const middle = own.slice(start, own.length - end);
  const shown = middle.map((character) => (character === " " && middle.length > 8 ? " " : signs[character] ?? character));
  return el("code", {}, own.slice(0, start).join(""), el("mark", {}, shown.join("")), own.slice(own.length - end).join(""));
}

function upstream({ upstream: facts }) {
  if (!facts) return [];
  const expected = facts.expected_cached_tokens;
  const rules = expected === null ? "" : ` By ${facts.provider}'s rules, about ${counted(expected, "token")} would be cached.`;
  const answer = facts.status === null ? "The upstream did not answer." : `The upstream answered ${facts.status}.`;
  return [note(answer + rules), facts.advice ? el("p", {}, facts.advice) : null].filter(Boolean);
}

function explanation({ miss, lost_cost: cost, cached_tokens: cached }) {
  if (!miss && cached === null) return [];
  if (!miss) return [el("p", {}, "No miss: only new content was computed.")];
  return [
    el("p", {},
      el("strong", { className: "miss" }, miss.reason), " in ", el("code", {}, miss.path),
      ` at character ${count(miss.offset)}${cost === null ? "" : `, which cost ${money(cost)}`}`),
    el("div", { className: "excerpts", style: { display: miss.was || miss.now ? "" : "none" } },
      note("was", "span"), highlighted(miss.was, miss.now),
      note("now", "span"), highlighted(miss.now, miss.was)),
    el("p", {}, miss.advice),
  ];
}

function withheld(record) {
  if (!record.excerpts_withheld) return [];
  return [
    note("Excerpts are shown to the provider's key that sent the request, and by the link in the gateway's log."),
    el("button", { onclick: () => askForKey("", "Enter the provider's key") }, "Enter a key"),
  ];
}

function layout(record) {
  return Object.entries({ ...record.layout, ...record.reuse }).map(([key, value]) =>
    el("p", {}, note(`${key.replaceAll("_", " ")} `, "span"), el("code", {}, [value].flat().join(", "))));
}

function choose(record) {
  const labels = { cached: "from the cache", lost: "computed again", new: "new" };
  const parts = promptParts(record);
  state.chosen = record.id;
  byId("detail").replaceChildren(
    el("div", { className: "heading" },
      el("h2", {}, "Request ", el("code", {}, record.id), ` on ${record.model}`),
      el("button", { onclick: closeDetail }, "Close")),
    bar(parts, record.prompt_tokens),
    el("p", { className: "legend" },
      ...parts.map(([className, size]) => el("span", {}, el("i", { className }), `${count(size)} ${labels[className]}`))),
    ...explanation(record),
    ...withheld(record),
    ...upstream(record),
    ...layout(record));
  byId("detail").hidden = false;
  byId("detail").focus();
  refresh();
}

function closeDetail() {
  byId("detail").hidden = true;
  byId(`open-${state.chosen}`)?.focus();
  state.chosen = null;
  refresh();
}

function showOnly(reason) {
  const select = byId("reason");
  if (![...select.options].some((option) => option.value === reason)) select.add(new Option(reason));
  select.value = reason;
  turnTo([null]);
}

function turnTo(pages) {
  state.pages = pages;
  refresh();
}

function showPage(page) {
  state.older = page.before;
  byId("newer").disabled = state.pages.length === 1;
  byId("older").disabled = page.before === null;
  byId("no-requests").hidden = page.data.length > 0;
  byId("no-requests").textContent = byId("reason").value || state.pages.length > 1
    ? "There are none."
    : `No requests yet. Point a client at ${new URL("v1", location.href)}`;
  draw("requests", { records: page.data, chosen: state.chosen }, requests);
}

function askForKey(refusal, heading = "This server needs an API key") {
  byId("login").querySelector("h2").textContent = heading;
  const wasHidden = byId("login").hidden;
  byId("main").hidden = byId("leave").hidden = byId("detail").hidden = true;
  byId("login").hidden = false;
  byId("refusal").textContent = sessionStorage.getItem("key") ? refusal : "";
  sessionStorage.removeItem("key");
  for (const id of ["requests", "tree", "detail"]) byId(id).replaceChildren();
  Object.assign(state, { pages: [null], chosen: null, drawn: {}, treeDue: 0 });
  if (wasHidden) byId("key").focus();
}

// The tree waits for the engine, so it comes by itself, and less often.
async function refreshTree() {
  if (Date.now() < state.treeDue) return;
  const key = sessionStorage.getItem("key");
  state.treeDue = Infinity;
  const data = await read("tree").finally(() => (state.treeDue = Date.now() + 10_000));
  if (key === sessionStorage.getItem("key")) draw("tree", data, tree);
}

async function refresh() {
  const turn = ++state.turn;
  try {
    const [summary, page] = await Promise.all([
      read("summary", { range: byId("range").value }),
      read("requests", { limit: 50, before: state.pages.at(-1), reason: byId("reason").value }),
    ]);
    if (turn !== state.turn) return;
    byId("model").textContent = summary.model;
    byId("status").textContent = "";
    byId("main").hidden = false;
    byId("login").hidden = true;
    byId("leave").hidden = !sessionStorage.getItem("key");
    byId("all-tenants").hidden = !summary.tenants;
    byId("tree-card").hidden = Boolean(summary.gateway);
    const unreported = summary.totals.unreported_requests;
    byId("unreported").hidden = unreported === 0;
    byId("unreported").textContent =
      `The hit ratio and costs leave out ${counted(unreported, "request")} with unknown usage. ${summary.usage_advice ?? ""}`;
    draw("tiles", summary, tiles);
    byId("prefills-card").hidden = summary.prefills.length === 0;
    draw("prefills", summary.prefills, prefills);
    draw("causes", summary.causes, causes);
    draw("tenants", summary.tenants ?? [], tenants);
    showPage(page);
    if (!summary.gateway) await refreshTree();
  } catch (error) {
    if (turn !== state.turn) return;
    if (error instanceof Refused) askForKey("That is not one of this server's keys.");
    else byId("status").textContent = `Not up to date: ${error.message}`;
  }
}

async function exportCsv() {
  byId("export").disabled = true;
  try {
    const file = await (await call("requests.csv", { reason: byId("reason").value })).blob();
    const href = URL.createObjectURL(file);
    el("a", { href, download: "reprise-requests.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    byId("status").textContent = `Not exported: ${error.message}`;
  }
  byId("export").disabled = false;
}

function setTheme(theme) {
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = `Theme: ${theme}`;
}

byId("theme").onclick = () =>
  setTheme({ auto: "light", light: "dark" }[document.documentElement.dataset.theme] ?? "auto");
byId("range").onchange = refresh;
byId("reason").onchange = () => turnTo([null]);
byId("older").onclick = () => turnTo([...state.pages, state.older]);
byId("newer").onclick = () => turnTo(state.pages.slice(0, -1));
byId("export").onclick = exportCsv;
byId("leave").onclick = () => {
  sessionStorage.removeItem("key");
  location.reload();
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  // A header holds nothing else, and neither does a key.
  sessionStorage.setItem("key", byId("key").value.trim().replace(/[^!-~]/g, "?"));
  byId("key").value = "";
  refresh();
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && state.chosen) closeDetail();
};

// A fragment is not sent to any server, and is taken out of the history at once.
const linkedKey = new URLSearchParams(location.hash.slice(1)).get("key");
if (linkedKey) {
  sessionStorage.setItem("key", linkedKey.replace(/[^!-~]/g, "?"));
  history.replaceState(null, "", location.pathname);
}
setTheme(localStorage.getItem("theme") ?? "auto");
refresh();
setInterval(() => {
  if (byId("live").checked && byId("login").hidden && !document.hidden) refresh();
}, 2000);
