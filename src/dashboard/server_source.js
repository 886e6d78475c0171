// The data of a running server.

class Refused extends Error {}
class NotFound extends Error {}

async function call(path, query, signal) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(`v1/cache/${path}?${queryOf(query)}`, { headers, signal });
  if (reply.ok) return reply;
  // A proxy's error is no JSON.
  const body = await reply.json().catch(() => null);
  const Kind = { 401: Refused, 404: NotFound }[reply.status] ?? Error;
  throw new Kind(body?.error?.message ?? `the server answered ${reply.status}`);
}

const source = {
  isServer: true,
  usualRange: "hour",
  notes: [],

  async read(path, query, signal) {
    const patience = AbortSignal.timeout(30_000);
    try {
      return await (await call(path, query, AbortSignal.any([signal, patience]))).json();
    } catch (error) {
      if (error instanceof SyntaxError) throw new Error("the answer is not the server's");
      throw error instanceof TypeError || patience.aborted ? new Error("the server does not answer") : error;
    }
  },

  record(id, signal) {
    return this.read(`requests/${encodeURIComponent(id)}`, {}, signal).catch((error) => {
      if (error instanceof NotFound) return null;
      throw error;
    });
  },

  csv: async (filter) => (await call("requests.csv", filter)).blob(),
};

