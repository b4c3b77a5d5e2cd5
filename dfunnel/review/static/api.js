// Requests to the server. Addresses are relative, so each carries the page's secret.

const PATIENCE = 20_000; // milliseconds, after which a server that says nothing counts as lost

async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("dfunnel review does not answer; if it has stopped, start it again and open its new address");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

let last = Promise.resolve();

/** Requests run one after another, so an answer never undoes a later one. */
export function ask(address, body) {
  const answer = last.then(async () => {
    const options = body ? { method: "POST", body: JSON.stringify(body), keepalive: true } : {};
    return (await request(address, { ...options, signal: AbortSignal.timeout(PATIENCE) })).json();
  });
  last = answer.catch(() => {});
  return answer;
}

export async function picture(row) {
  const file = await (await request(`rows/${row}/original`)).blob();
  return createImageBitmap(file).catch(() => {
    throw new Error("it is too large for this browser");
  });
}
