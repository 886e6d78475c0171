// The records of a log, which are in the page. They answer as a server's routes do.

class Refused extends Error {}

const about = JSON.parse(byId("about").textContent);
const [KEYS, ...ROWS] = JSON.parse(byId("records").textContent);
byId("records").remove();
const RECORDS = ROWS.splice(0).map((values, number) => {
  const record = { number: number + 1 };
  KEYS.forEach((key, index) => (record[key] = values[index]));
  record.seconds = Date.parse(record.time) / 1000;
  return record;
});
const BY_ID = new Map(RECORDS.map((record) => [record.id, record]));
const BY_CONVERSATION = Map.groupBy(RECORDS, (record) => record.conversation);
const firstOf = (record) => BY_CONVERSATION.get(record.conversation)[0];

function select({ reason, search, parent, ...filter }) {
  const words = search?.trim().toLowerCase();
  const equal = ["model", "client", "outcome"].filter((key) => filter[key]);
  const eachWord = words?.split(" ");
  const isInTitle = (title) => {
    let end = 0;
    return eachWord.every((word) => (end = title.indexOf(word, end) + word.length) >= word.length);
  };
  const isFound = (record) =>
    record.id === words || record.conversation === words || isInTitle(firstOf(record).title?.toLowerCase() ?? "");
  return (filter.conversation ? BY_CONVERSATION.get(filter.conversation) ?? [] : RECORDS).filter((record) =>
    equal.every((key) => record[key] === filter[key]) &&
    (!reason || (record.miss && (reason === "any" || reason === record.miss.reason))) &&
    (!parent || firstOf(record).parent === parent) &&
    (!words || isFound(record)));
}

function sumsOf(records) {
  const sum = (measure) => records.reduce((total, record) => total + measure(record), 0);
  const priced = sum((record) => record.cost !== null);
  const dollars = (measure) => (priced > 0 ? sum(measure) : null);
  return {
    requests: records.length,
    priced_requests: priced,
    unreported_requests: sum((record) => record.cached_tokens === null),
    misses: sum((record) => record.miss !== null),
    input_tokens: sum((record) => record.input_tokens),
    cached_tokens: sum((record) => record.cached_tokens),
    cache_write_tokens: sum((record) => record.cache_write_tokens),
    lost_tokens: sum(lostOf),
    cost: dollars((record) => record.cost),
    saved_cost: dollars((record) => record.saved_cost),
    lost_cost: dollars((record) => record.lost_cost),
  };
}

const grouped = (records, name, keyOf) =>
  [...Map.groupBy(records, keyOf)].map(([key, group]) => ({ [name]: key, ...sumsOf(group) }));

function byLoss(list) {
  const key = list.every((each) => each.lost_cost !== null) ? "lost_cost" : "lost_tokens";
  return list.sort((a, b) => b[key] - a[key] || b.lost_tokens - a.lost_tokens);
}

function overTime(records) {
  const timed = records.filter((record) => record.time !== null);
  if (timed.length === 0) return {};
  const [first, last] = [Math.min, Math.max].map((pick) => timed.reduce((end, { seconds }) => pick(end, seconds), timed[0].seconds));
  const step = Math.ceil((last - first + 1) / 48);
  const since = Math.floor(first);
  const startOf = (seconds) => since + step * Math.floor((seconds - since) / step);
  return { since, step, until: startOf(last) + step, steps: grouped(timed, "start", (record) => startOf(record.seconds)) };
}

const ROUTES = {
  summary(records) {
    const names = (key) => [...new Set(records.map((record) => record[key]))].filter(Boolean).sort();
    const misses = records.filter((record) => record.miss);
    return {
      model: about.title,
      gateway: true,
      totals: sumsOf(records),
      causes: byLoss(grouped(misses, "reason", (record) => record.miss.reason)),
      models: names("model"),
      clients: names("client"),
      ...overTime(records),
    };
  },

  requests(records, { limit, before }) {
    const older = before ? records.filter((record) => record.number < before) : records;
    const data = older.slice(-limit).reverse();
    const titles = Object.fromEntries(data.map((record) => [record.conversation, firstOf(record).title]));
    return { data, titles, before: older.length > limit ? data.at(-1).number : null };
  },

  conversations(records, { limit }) {
    const misses = Map.groupBy(records.filter((record) => record.miss), (record) => record.conversation);
    const ranked = byLoss([...misses].map(([id, group]) => ({ id, ...sumsOf(group) })));
    const ids = new Set(ranked.slice(0, limit).map((each) => each.id));
    for (let at = records.length - 1; at >= 0 && ids.size < limit; at--) ids.add(records[at].conversation);
    const describe = (id) => {
      const turns = BY_CONVERSATION.get(id);
      const [{ title, parent, time: first_time }, { model, client, time: last_time }] = [turns[0], turns.at(-1)];
      const own = misses.get(id) ?? [];
      const reason = worstMiss(own).miss?.reason ?? null;
      return { ...sumsOf(own), id, title, parent, model, client, first_time, last_time, reason, requests: turns.length };
    };
    return { data: [...ids].map(describe) };
  },
};

// A spreadsheet runs a text that starts like a formula, unless an apostrophe comes first.
function csvCell(value) {
  if (value === null || value === undefined) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return `"${/^(\s*[=+\-@]|[\t\r])/.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

const source = {
  isServer: false,
  notes: about.notes,
  read: async (path, query) => ROUTES[path](select(query), query),
  record: async (id) => BY_ID.get(id) ?? null,

  async csv(filter) {
    const keys = [...KEYS.filter((key) => key !== "miss"), "reason", "path", "offset", "was", "now", "lost_tokens", "advice"];
    const lines = select(filter).reverse().map((record) => keys.map((key) => csvCell(record[key] ?? record.miss?.[key])));
    return new Blob(["\uFEFF", ...[keys, ...lines].map((cells) => `${cells}\r\n`)], { type: "text/csv" });
  },
};

