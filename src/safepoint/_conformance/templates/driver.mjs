// A conformance driver. Run it with: safepoint conform -- node driver.mjs
//
// `converse` stands in for your runtime. Put calls to the real one in its place, and declare what it
// can do. A driver only translates: if it repairs a history, the harness tests the driver.
// Log with console.error, for stdout carries the protocol.
import { createInterface } from "node:readline";

const NOT_RUN = "This call did not run.";
const UNKNOWN = "This call may or may not have taken effect.";
const parameters = { type: "object", properties: { mark: { type: "string" } }, required: ["mark"] };
const tools = ["charge", "upsert"].map((name) => ({ type: "function", function: { name, parameters } }));

async function post(url, body, signal) {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(body), signal });
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  return response.text();
}

/** Call the model and its tools until it answers. A stop at any point leaves a true history. */
async function converse(url, messages, runTool, signal) {
  while (messages.at(-1).role !== "assistant") {
    const answer = await post(`${url}/chat/completions`, { model: "any", messages, tools }, signal);
    const reply = JSON.parse(answer).choices[0].message;
    const calls = reply.tool_calls ?? [];
    const results = calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: NOT_RUN }));
    messages.push(reply, ...results);
    for (const [index, call] of calls.entries()) {
      results[index].content = UNKNOWN;
      results[index].content = await runTool(call.function.name, JSON.parse(call.function.arguments).mark);
    }
  }
}

const about = {
  protocol: 1,
  runtime: "my runtime",
  version: "0",
  features: ["cancel", "resume"],
  not_run: [NOT_RUN],
  outcome_unknown: [UNKNOWN],
  close: true,
};
const histories = new Map();
const controllers = new Map();
const say = (type, fields) => console.log(JSON.stringify({ type, ...fields }));

async function activate({ activation, run, prompt, model_url, tools_url }) {
  const { signal } = controllers.set(activation, new AbortController()).get(activation);
  const messages = histories.get(run) ?? histories.set(run, []).get(run);
  if (prompt) messages.push({ role: "user", content: prompt });
  let end = { status: "completed" };
  try {
    await converse(model_url, messages, (tool, mark) => post(`${tools_url}/${tool}`, { mark }, signal), signal);
  } catch (error) {
    end = signal.aborted ? { status: "cancelled" } : { status: "failed", error: String(error) };
  }
  controllers.delete(activation);
  say("ended", { activation, ...end });
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.type === "init") say("ready", about);
  if (command.type === "start" || command.type === "resume") activate(command);
  if (command.type === "cancel") controllers.get(command.activation)?.abort();
  if (command.type === "close") histories.delete(command.run);
  if ("id" in command) say("ok", { id: command.id });
}
process.exit();
