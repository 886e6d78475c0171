// Reads what the view in the URL needs from the source, and draws it.

const SELECTS = ["model", "client", "reason", "outcome"];
const FILTERS = [...SELECTS, "search", "conversation"];
const POLL_MS = 2000;
const state = { loading: null, timer: null, drawn: {}, shown: {}, older: null, timeline: null, treeDue: 0, freshAt: null };

function filterOf(view) {
  return { range: view.range ?? source.usualRange, ...Object.fromEntries(FILTERS.map((key) => [key, view[key]])) };
}

const cursorsOf = (view) => view.pages?.split(",") ?? [];
const go = (changes) => (location.hash = hrefTo(changes));

// Leaves a part alone while its data and the view are the same, and else keeps its focus and scrolling.
function draw(id, data, make) {
  const text = location.hash + JSON.stringify(data);
  if (state.drawn[id] === text) return;
  state.drawn[id] = text;
  const part = byId(id);
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const scrolled = () => [...part.querySelectorAll(".scroll, .timeline")];
  const places = scrolled().map((each) => [each.scrollLeft, each.scrollTop]);
  part.replaceChildren(...make(data));
  scrolled().forEach((each, index) => each.scrollTo(...(places[index] ?? [0, 0])));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

// A conversation's turns are read again only once it has changed.
async function readTimeline(id, signal) {
  const MOST_TURNS = 5000;
  const [own, subagents] = await Promise.all([
    source.read("conversations", { conversation: id, limit: 1 }, signal),
    source.read("conversations", { parent: id, limit: 200 }, signal),
  ]);
  const about = own.data[0] ?? null;
  const isSame = JSON.stringify(about) === JSON.stringify(state.timeline?.about);
  const turns = isSame ? state.timeline.turns : [];
  for (let before; !isSame && before !== null && turns.length < MOST_TURNS;) {
    const page = await source.read("requests", { conversation: id, limit: 1000, before }, signal);
    turns.unshift(...page.data.reverse());
    before = page.before;
  }
  return { about, turns, subagents: subagents.data };
}

async function readView(view, signal) {
  const filter = filterOf(view);
  const [summary, page, list, timeline, record, live] = await Promise.all([
    source.read("summary", filter, signal),
    source.read("requests", { ...filter, limit: 50, before: cursorsOf(view).at(-1) }, signal),
    view.conversation ? null : source.read("conversations", { ...filter, limit: 20 }, signal),
    view.conversation ? readTimeline(view.conversation, signal) : null,
    view.request ? source.record(view.request, signal) : null,
    source.isServer ? source.read("live", {}, signal) : null,
  ]);
  return { summary, page, list, timeline, record, live };
}

function showFilters(view, { models = [], clients = [], causes: list = [] }) {
  const offered = { model: models, client: clients, reason: list.map((cause) => cause.reason), outcome: [] };
  for (const key of SELECTS) {
    const known = new Set([...byId(key).options].map((option) => option.value));
    for (const value of new Set([...offered[key], view[key] ?? ""])) if (!known.has(value)) byId(key).add(new Option(value, value));
    byId(key).value = view[key] ?? "";
  }
  byId("range").value = filterOf(view).range;
  if (document.activeElement !== byId("search")) byId("search").value = view.search ?? "";
  byId("clear").hidden = !FILTERS.some((key) => view[key]);
}

function showNotes({ totals, truncated, usage_advice: advice }) {
  const unreported = totals.unreported_requests;
  const notes = [
    ...source.notes,
    unreported > 0 && source.isServer && `The hit ratio and costs leave out ${counted(unreported, "request")} with unknown usage. ${advice ?? ""}`,
    truncated && "More than 1,000 conversations match, and only the newest of them count here.",
  ].filter(Boolean);
  byId("unreported").hidden = notes.length === 0;
  draw("unreported", notes, () => notes.map((text) => note(text)));
}

function showPage(view, page) {
  state.older = page.before;
  byId("newer").disabled = !view.pages;
  byId("older").disabled = page.before === null;
  byId("no-requests").hidden = page.data.length > 0;
  byId("no-requests").textContent = view.pages || !byId("clear").hidden
    ? "No request matches."
    : `No requests yet in the last ${filterOf(view).range}. Point a client at ${new URL("v1", location.href)}`;
  draw("requests", { records: page.data, titles: page.titles, chosen: view.request }, requests);
}

function show(view, { summary, page, list, timeline, record, live }) {
  const before = state.shown;
  const isNewConversation = timeline && view.conversation !== before.conversation;
  // A conversation opens at its costliest miss.
  if (isNewConversation && !view.request && (record = worstMiss(timeline.turns)).id) {
    view.request = record.id;
    history.replaceState(null, "", hrefTo({ request: record.id }));
  }
  Object.assign(state, { shown: view, timeline });
  byId("name").textContent = summary.model;
  byId("main").hidden = false;
  byId("login").hidden = true;
  byId("leave").hidden = !source.isServer || !sessionStorage.getItem("key");
  byId("all-tenants").hidden = !summary.tenants;
  byId("tree-card").hidden = Boolean(summary.gateway);
  byId("conversation").hidden = !timeline;
  byId("conversations-card").hidden = Boolean(timeline);
  byId("server-cards").hidden = Boolean(timeline) || !live;
  byId("detail").hidden = !view.request;
  showFilters(view, summary);
  showNotes(summary);
  draw("tiles", summary, tiles);
  draw("causes", summary.causes, causes);
  draw("tenants", summary.tenants ?? [], tenants);
  if (list) draw("conversations", list.data, conversations);
  if (live) draw("now", live, now);
  if (timeline) draw("conversation", { ...timeline, chosen: view.request }, conversation);
  if (view.request) draw("detail", { id: view.request, record }, detail);
  showPage(view, page);

  if (view.request === before.request && !isNewConversation) return;
  if (view.request) {
    document.querySelector(".timeline [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    byId("detail").focus();
  } else {
    byId(`open-${before.request}`)?.focus({ preventScroll: view.conversation !== before.conversation });
  }
  if (isNewConversation) scrollTo(0, 0);
}

// The tree waits for the engine, so it comes by itself, and less often.
async function refreshTree() {
  if (Date.now() < state.treeDue || byId("tree-card").hidden || byId("server-cards").hidden) return;
  const key = sessionStorage.getItem("key");
  state.treeDue = Infinity;
  const data = await source.read("tree", {}, new AbortController().signal).catch(() => null);
  state.treeDue = Date.now() + (data?.spans.length > 0 ? 10_000 : 0);
  if (!data || key !== sessionStorage.getItem("key")) return;
  byId("tree-total").textContent = joined(counted(data.tokens, "token"), bytes(data.bytes));
  draw("tree", data, tree);
}

function showStatus(text, isStale) {
  byId("status").textContent = text;
  byId("main").classList.toggle("stale", isStale);
}

// The next poll is timed from the end of this one, so a slow server is only ever late.
async function refresh() {
  clearTimeout(state.timer);
  state.loading?.abort();
  const { signal } = (state.loading = new AbortController());
  const view = currentView();
  try {
    const data = await readView(view, signal);
    if (signal.aborted) return;
    show(view, data);
    showStatus("", false);
    state.freshAt = Date.now();
    refreshTree();
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Refused) return askForKey("That is not one of this server's keys.");
    showStatus(`Not up to date: ${error.message}.${state.freshAt ? ` These figures are from ${moment(state.freshAt)}.` : ""}`, true);
  }
  if (source.isServer) state.timer = setTimeout(poll, POLL_MS);
}

function poll() {
  if (byId("live").checked && !document.hidden) refresh();
  else state.timer = setTimeout(poll, POLL_MS);
}

function closeDetail() {
  go({ request: "" });
}

// A page is turned from the one that is shown, so a second click before it comes does nothing more.
function turnTo(cursors) {
  go({ pages: cursors.join(",") });
}

function askForKey(refusal, heading = "This server needs an API key") {
  clearTimeout(state.timer);
  state.loading.abort();
  byId("login").querySelector("h2").textContent = heading;
  const wasHidden = byId("login").hidden;
  byId("main").hidden = byId("leave").hidden = true;
  byId("login").hidden = false;
  byId("refusal").textContent = sessionStorage.getItem("key") ? refusal : "";
  showStatus("", false);
  sessionStorage.removeItem("key");
  for (const id of Object.keys(state.drawn)) byId(id).replaceChildren();
  Object.assign(state, { drawn: {}, shown: {}, timeline: null, treeDue: 0 });
  if (wasHidden) byId("key").focus();
}

// A header holds nothing but visible ASCII, and neither does a key.
const keepKey = (key) => sessionStorage.setItem("key", key.trim().replace(/[^!-~]/g, "?"));

async function exportCsv() {
  byId("export").disabled = true;
  try {
    const file = await source.csv(filterOf(currentView()));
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
for (const key of [...SELECTS, "range"]) byId(key).onchange = () => go({ [key]: byId(key).value, pages: "" });
let typing;
byId("search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const search = byId("search").value.trim();
    // What is looked for is seldom in the last hour.
    const range = search && !currentView().search && source.isServer ? "year" : currentView().range;
    location.replace(hrefTo({ search, range, conversation: "", request: "", pages: "" }));
  }, 200);
};
byId("clear").onclick = () => (location.hash = queryOf({ range: currentView().range }));
byId("older").onclick = () => turnTo([...cursorsOf(state.shown), state.older]);
byId("newer").onclick = () => turnTo(cursorsOf(state.shown).slice(0, -1));
byId("export").onclick = exportCsv;
byId("leave").onclick = () => {
  sessionStorage.removeItem("key");
  history.replaceState(null, "", location.pathname);
  location.reload();
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  keepKey(byId("key").value);
  byId("key").value = "";
  refresh();
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && state.shown.request) closeDetail();
};

// A fragment is not sent to any server, and a key in it is taken out of the history at once.
function openView() {
  const { key, ...view } = currentView();
  if (key) {
    keepKey(key);
    history.replaceState(null, "", `#${queryOf(view)}`);
  }
  showFilters(view, {});
  refresh();
}

for (const part of document.querySelectorAll(".of-server")) part.hidden = !source.isServer;
setTheme(localStorage.getItem("theme") ?? "auto");
onhashchange = openView;
openView();
