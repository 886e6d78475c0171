// The sums of many requests, and the state of the server.

function chart(summary, title, measure, show, className, top) {
  if (!summary.step) return [];
  const known = new Map(summary.steps.map((step) => [step.start, measure(step)]));
  const most = top ?? Math.max(...known.values(), Number.MIN_VALUE);
  const bars = [];
  for (let start = summary.since; start < summary.until; start += summary.step) {
    const value = known.get(start) ?? null;
    const height = value ? `max(2px, ${(100 * value) / most}%)` : "0";
    const label = value === null ? "" : `${moment(1000 * start)}: ${show(value)}`;
    bars.push(el("span", { className, title: label, style: { height } }));
  }
  const end = 1000 * summary.until > Date.now() ? "now" : moment(1000 * summary.until);
  return [
    el("div", { className: "chart", role: "img", ariaLabel: `${title} over time` }, ...bars),
    el("div", { className: "axis" }, note(moment(1000 * summary.since), "span"), note(end, "span")),
  ];
}

function tiles(summary) {
  const { totals } = summary;
  const tile = (title, measure, show, detail, className, top) =>
    el("div", { className: "card" },
      el("h2", {}, title),
      el("p", { className: "figure" }, show(measure(totals))),
      note(detail),
      ...chart(summary, title, measure, show, className, top));
  const unpriced = totals.requests - totals.priced_requests - totals.unreported_requests;
  let spent = `${money(totals.cost)} spent`;
  if (unpriced > 0) spent += `; ${count(unpriced)} with no price`;
  if (totals.cost === null) spent = unpriced > 0 ? "The model has no price; see --prices" : "Nothing spent";
  if (totals.cost === null && totals.unreported_requests > 0) spent = "The usage is not reported";
  const dollars = (key) => (sums) => (sums.requests > 0 ? sums[key] : 0);
  let second = tile("Time saved", (sums) => sums.saved_ms, duration, "Estimated from prefill speed", "cached");
  if (summary.gateway) {
    second = totals.cost === null
      ? tile("Tokens lost", (sums) => sums.lost_tokens, count, "Through misses", "lost")
      : tile("Money lost", dollars("lost_cost"), money, `${counted(totals.lost_tokens, "token")} computed again`, "lost");
  }
  return [
    tile("Hit ratio", hitRatio, percent, `of ${counted(promptOf(totals), "prompt token")}`, "cached", 1),
    second,
    tile("Money saved", dollars("saved_cost"), money, spent, totals.saved_cost < 0 ? "lost" : "cached"),
    tile("Requests", (sums) => sums.requests, count, counted(totals.misses, "miss", "misses"), "new"),
  ];
}

// Bars compare money if all have a price, and else tokens.
function lossBars(list) {
  const key = list.every((each) => each.lost_cost > 0 || each.lost_tokens === 0) ? "lost_cost" : "lost_tokens";
  const most = Math.max(...list.map((each) => each[key]));
  return (each) => (each.lost_tokens > 0 ? bar([["lost", each[key]]], most) : null);
}

function causes(list) {
  if (list.length === 0) return [note("No misses here.", "li")];
  const barOf = lossBars(list);
  return list.map((cause) => {
    const onclick = () => (location.hash = hrefTo({ reason: cause.reason, pages: "" }));
    return listRow(
      el("button", { id: `cause-${cause.reason}`, className: "link", onclick }, cause.reason),
      joined(counted(cause.requests, "request"), loss(cause.lost_tokens, cause.lost_cost)),
      barOf(cause));
  });
}

const titleOf = (conversation) =>
  conversation.title ?? (joined(conversation.client ?? conversation.model, moment(conversation.first_time)) || conversation.id);

function conversations(list) {
  if (list.length === 0) return [note("No conversations here.", "li")];
  const barOf = lossBars(list);
  return list.map((each) =>
    listRow(
      conversationLink(each.id, (each.parent ? "↳ " : "") + titleOf(each), "", { id: `conversation-${each.id}` }),
      joined(counted(each.requests, "turn"), each.reason, each.misses > 0 && loss(each.lost_tokens, each.lost_cost)),
      barOf(each)));
}

function now({ waiting, running, requests: list, tiers }) {
  const models = new Set(tiers.map((tier) => tier.model));
  const progress = (each) => {
    const done = {
      waiting: "waiting",
      prefill: `prefill, ${count(each.processed_tokens)} of ${counted(each.prompt_tokens, "token")}`,
      decoding: joined("decoding", each.output_tokens > 0 && counted(each.output_tokens, "token")),
    }[each.state];
    const parts = [["cached", each.cached_tokens], ["new", each.processed_tokens - each.cached_tokens]];
    return listRow(
      el("span", { title: each.id }, joined(each.id.slice(0, 6), each.model, each.client)),
      joined(done, duration(each.age_ms)),
      each.prompt_tokens > 0 ? bar(parts, each.prompt_tokens, "gauge") : null);
  };
  const fullness = ({ model, tier, used_bytes: used, capacity_bytes: capacity }) =>
    listRow(
      el("span", {}, joined(tierName(tier), models.size > 1 && model)),
      `${bytes(used)} of ${bytes(capacity)}`,
      bar([["cached", used]], capacity, "gauge"));
  return [
    el("h2", {}, "Now ", note(`${count(running)} running · ${count(waiting)} waiting`, "span")),
    el("ol", { id: "running", className: "scroll" }, ...list.map(progress)),
    el("ol", { id: "tiers" }, ...tiers.map(fullness)),
  ];
}

function tree({ spans, truncated }) {
  if (spans.length === 0) return [note("Nothing is cached yet.", "li")];
  const rows = spans.map(({ depth, tokens, tiers, text, bytes: size, text_withheld: isWithheld }) => {
    const style = { paddingLeft: `${14 * Math.min(Math.max(depth - 1, 0), 10)}px` };
    const where = tiers.map(tierName).join(" + ");
    return el("li", { style, ariaLevel: depth + 1 },
      el("code", { title: text }, (depth > 0 ? "└ " : "") + (isWithheld ? "(not shown: sent with a salt or store: false)" : text)),
      note(`${counted(tokens, "token")} · ${bytes(size)} · ${where}`, "span"));
  });
  return truncated ? [...rows, note("There is more than is shown.", "li")] : rows;
}

function tenants(rows) {
  return table([
    ["Tenant", (row) => row.name],
    ["Requests", (row) => count(row.requests), "number"],
    ["Misses", (row) => count(row.misses), "number medium"],
    ["Hit ratio", (row) => percent(hitRatio(row)), "number"],
    ...TOKEN_COLUMNS,
    ["Saved", (row) => money(row.saved_cost), "number medium"],
  ], rows);
}

