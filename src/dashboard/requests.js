// The table of requests, and one request with its miss.

const OUTCOMES = {
  length: "The reply ended at its limit of tokens.",
  cancelled: "The request was cancelled.",
  failed: "The request failed.",
};

function result({ miss, outcome }) {
  const isWrong = outcome === "cancelled" || outcome === "failed";
  return el("span", { className: "miss" }, joined(miss?.reason, isWrong && outcome));
}

function requests({ records, titles, chosen }) {
  const opener = (row) => {
    const onclick = () => (location.hash = hrefTo({ request: row.id }));
    return el("button", { id: `open-${row.id}`, className: "link", onclick }, moment(row.time) || row.place);
  };
  const conversation = (row) =>
    conversationLink(row.conversation, titles[row.conversation] ?? joined(row.client?.split("/")[0], row.conversation.slice(0, 8)), row.id);
  const ifAny = (key, column) => (records.some((row) => row[key] !== null) ? [column] : []);
  return table([
    ["Time", opener],
    ["Conversation", conversation, "title"],
    ["Miss", result],
    ["Prompt", (row) => bar(promptParts(row), sentTokens(row)), "prompt"],
    ...TOKEN_COLUMNS,
    ...ifAny("ttft_ms", ["First token", (row) => duration(row.ttft_ms), "number wide"]),
    ["Model", (row) => row.model, "medium name"],
    ["Client", (row) => row.client ?? "", "wide name"],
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
  const lines = [
    facts.status === null && "The upstream did not answer.",
    facts.status && `The upstream answered ${facts.status}.`,
    typeof expected === "number" && `By ${facts.provider}'s rules, about ${counted(expected, "token")} would be cached.`,
    ...(facts.compactions ?? []).map((each) => `The cost includes a compaction of ${counted(each.prompt_tokens, "token")}.`),
  ];
  return [note(lines.filter(Boolean).join(" ")), facts.advice ? el("p", {}, facts.advice) : null];
}

function explanation({ miss, lost_cost: cost, cached_tokens: cached, compared, outcome, earlier }) {
  const lines = outcome in OUTCOMES ? [el("p", {}, OUTCOMES[outcome])] : [];
  if (!miss && (cached === null || (!compared && (outcome === "cancelled" || outcome === "failed")))) return lines;
  if (!miss && !compared) return [...lines, el("p", {}, "Not compared: no earlier request is known that it could continue.")];
  if (!miss) return [...lines, el("p", {}, "No miss: only new content was computed.")];
  const hasText = miss.was || miss.now;
  return [
    ...lines,
    el("p", {},
      el("strong", { className: "miss" }, miss.reason), " in ", el("code", {}, miss.path),
      hasText || miss.offset > 0 ? ` at character ${count(miss.offset)}` : "",
      cost === null ? "" : `, which cost ${money(cost)}`),
    hasText
      ? el("div", { className: "excerpts" },
        note("was", "span"), highlighted(miss.was, miss.now),
        note("now", "span"), highlighted(miss.now, miss.was))
      : null,
    el("p", {}, miss.advice),
    earlier ? el("p", {}, link({ request: earlier }, "The request that it should have continued", { id: "earlier" })) : null,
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

function detail({ id, record }) {
  const heading = el("div", { className: "heading" },
    el("h2", {}, "Request ", el("code", {}, record?.place ?? id)),
    record && record.conversation !== currentView().conversation
      ? conversationLink(record.conversation, "Show its conversation", id, { id: "to-conversation" })
      : null,
    el("button", { id: "close", onclick: closeDetail }, "Close"));
  if (!record) return [heading, note("There is no record of it. It may have made room for newer ones.")];
  const parts = promptParts(record);
  return [
    heading,
    note(joined(moment(record.time), record.model, record.client,
      record.tier && `read from ${tierName(record.tier)}`,
      record.ttft_ms !== null && `first token after ${duration(record.ttft_ms)}`,
      record.output_tokens !== null && counted(record.output_tokens, "output token"),
      record.cost !== null && money(record.cost),
      record.estimated && "counts are estimates")),
    bar(parts, sentTokens(record)),
    legend(parts),
    ...explanation(record),
    ...withheld(record),
    ...upstream(record),
    ...layout(record),
  ].filter(Boolean);
}

