// One conversation: its turns as bars, and what happened between them.

const NOTABLE_PAUSE_MS = 60_000;

const lostOf = (record) => record.miss?.lost_tokens ?? 0;
const worstMiss = (turns) => turns.reduce((worst, turn) => (lostOf(turn) > lostOf(worst) ? turn : worst), {});

// Its turns, pauses and subagents, in the order of time.
function timelineOf(turns, subagents) {
  const waiting = subagents.toSorted((a, b) => Date.parse(b.first_time) - Date.parse(a.first_time));
  const steps = [];
  for (const [index, turn] of turns.entries()) {
    const time = Date.parse(turn.time);
    while (waiting.length > 0 && !(Date.parse(waiting.at(-1).first_time) > time)) steps.push({ subagent: waiting.pop() });
    const pause = time - Date.parse(turns[index - 1]?.time);
    if (pause >= NOTABLE_PAUSE_MS) steps.push({ pause });
    steps.push({ turn, number: index + 1 });
  }
  return [...steps, ...waiting.reverse().map((subagent) => ({ subagent }))];
}

function timelineMark({ turn, number, pause, subagent }, most, chosen) {
  if (pause) return el("span", { className: "pause", title: `A pause of ${duration(pause)}` }, el("span", {}, duration(pause)));
  if (subagent) {
    const title = `Subagent: ${titleOf(subagent)}`;
    return conversationLink(subagent.id, "↳", "", { className: "subagent", title, tabIndex: -1 });
  }
  const parts = promptParts(turn);
  const title = [joined(`Turn ${number}`, moment(turn.time), turn.miss?.reason),
    ...parts.map(([name, tokens]) => `${count(tokens)} ${PART_NAMES[name]}`)].join("\n");
  const column = link({ request: turn.id }, "", { className: turn.miss ? "turn break" : "turn", title, tabIndex: -1 });
  if (turn.id === chosen) column.ariaCurrent = "true";
  column.append(...parts.map(([className, tokens]) => el("span", { className, style: { height: `${(100 * tokens) / most}%` } })));
  return column;
}

function timelineEvent({ turn, number, subagent }, index, steps) {
  if (subagent) {
    return listRow(conversationLink(subagent.id, `↳ Subagent: ${titleOf(subagent)}`),
      joined(moment(subagent.first_time), counted(subagent.requests, "turn"), subagent.reason));
  }
  if (!turn?.miss) return null;
  const pause = steps[index - 1]?.pause;
  return listRow(link({ request: turn.id }, `Turn ${number}: ${turn.miss.reason}`, { id: `break-${turn.id}` }),
    joined(moment(turn.time), pause && `after a pause of ${duration(pause)}`, loss(lostOf(turn), turn.lost_cost)));
}

function conversation({ about, turns, subagents, chosen }) {
  const back = link({ conversation: "", request: "", pages: "" }, "All conversations", { id: "back" });
  if (!about) return [el("div", { className: "heading" }, el("h2", {}, "There is no record of this conversation"), back)];
  const steps = timelineOf(turns, subagents);
  const most = Math.max(...turns.map(sentTokens), 1);
  const sums = new Map(Object.keys(PART_NAMES).map((name) => [name, 0]));
  for (const [name, tokens] of turns.flatMap(promptParts)) sums.set(name, sums.get(name) + tokens);
  const isDense = steps.length > 60;
  return [
    el("div", { className: "heading" },
      el("h2", {}, titleOf(about)),
      about.parent ? conversationLink(about.parent, "The agent that started it") : null,
      back),
    note(joined(about.model, about.client, counted(about.requests, "turn"),
      turns.length < about.requests && `the last ${count(turns.length)} are shown`,
      about.misses > 0 ? `${counted(about.misses, "break")} lost ${loss(about.lost_tokens, about.lost_cost)}` : "no breaks",
      !about.title && source.isServer && "no title is kept with store: false or a salt, or after a deletion")),
    el("div", { className: isDense ? "timeline dense" : "timeline", role: "group", ariaLabel: "Each turn's prompt" },
      ...steps.map((step) => timelineMark(step, most, chosen))),
    el("div", { className: "axis" },
      note(moment(turns[0]?.time ?? null), "span"), note(`up to ${counted(most, "token")}`, "span"), note(moment(about.last_time), "span")),
    legend([...sums].filter(([, tokens]) => tokens > 0)),
    el("ol", { id: "events", className: "scroll" }, ...steps.map(timelineEvent)),
  ];
}

