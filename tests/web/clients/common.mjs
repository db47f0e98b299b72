export const [, , origin, version] = process.argv;
export const base = `${origin}/chat`;

export async function post(url, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const openGate = (name) => post(`${origin}/gates/${name}`);

/** `until(condition)` resolves at the first `changed()` after which it holds. */
export function watcher() {
  const waiting = new Map();
  const changed = () => waiting.forEach((resolve, holds) => holds() && waiting.delete(holds) && resolve());
  const until = (holds) => new Promise((resolve) => (waiting.set(holds, resolve), changed()));
  return { changed, until };
}

/** Each scenario is given its name as a chat's id, and returns the texts that its client has. */
export async function play(scenarios) {
  const texts = {};
  for (const [name, scenario] of Object.entries(scenarios)) {
    console.error(name);
    texts[name] = await scenario(name);
  }
  console.log(JSON.stringify(texts));
}
