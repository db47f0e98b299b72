import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";
import { base, openGate, play, post, watcher } from "./common.mjs";

console.warn = assert.fail; // the client warns of what it has to repair or leave out

class Client extends HttpAgent {
  watcher = watcher();

  constructor(threadId) {
    super({ url: `${base}/ag-ui`, threadId });
    this.subscribe({
      onMessagesChanged: this.watcher.changed,
      onRunFinishedEvent: ({ outcome }) => void (this.outcome = outcome),
      onRunErrorEvent: () => void (this.outcome = "error"),
    });
  }

  connect(input) {
    const url = `${this.url}/${this.threadId}/stream`;
    return new HttpAgent({ url, fetch: (url) => fetch(url) }).run(input);
  }

  say(content, parameters) {
    this.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return this.runAgent(parameters);
  }

  resume(status, payload) {
    return this.pendingInterrupts.map(({ id }) => ({ interruptId: id, status, payload }));
  }

  sees(text) {
    return this.watcher.until(() => this.messages.some((message) => message.content === text));
  }

  /** Its texts, once its messages are found to be the server's. */
  async end(outcome = "success") {
    assert.equal(this.outcome, outcome);
    const kept = this.messages.filter((message) => message.role !== "reasoning");
    const { messages } = await (await fetch(`${this.url}/${this.threadId}/messages`)).json();
    assert.deepEqual(kept, messages);
    return kept.filter((each) => each.role !== "tool" && each.content).map((each) => each.content);
  }
}

const answering = (message, payload) => async (id) => {
  const client = new Client(id);
  await client.say(message);
  assert.equal(client.outcome, "interrupt");
  await client.runAgent({ resume: client.resume("resolved", payload) });
  return client.end();
};

await play({
  async send(id) {
    const client = new Client(id);
    for (const message of ["think", "crash", "invalid", "a\n\nb"]) await client.say(message);
    assert.equal(client.messages.find((message) => message.role === "reasoning").content, "Hm.");
    return client.end();
  },
  async stop(id) {
    const client = new Client(id);
    const running = client.say(`slow ${id}`);
    await client.sees("One, ");
    await post(`${base}/runs/${id}/stop`);
    await running;
    return client.end("cancelled");
  },
  async steer(id) {
    const client = new Client(id);
    const running = client.say(`slow ${id}`);
    await client.sees("One, ");
    await post(`${base}/runs/${id}/steer`, { id: "s1", text: "left", interrupt: true });
    await running;
    return client.end();
  },
  approve: answering("pay", { approved: true }),
  edit: answering("pay", { approved: true, editedArgs: { amount: 3 } }),
  deny: answering("pay", { approved: false }),
  ask: answering("ask", "blue"),
  delegate: answering("delegate pay", true),
  async abandon(id) {
    const client = new Client(id);
    await client.say("pay");
    await client.say("never mind", { resume: client.resume("cancelled") });
    return client.end();
  },
  async reattach(id) {
    const client = new Client(id);
    await client.say("hello");
    const running = client.say(`slow ${id}`);
    await client.sees("One, ");
    client.abortRun();
    await running;
    const reloaded = new Client(id);
    const attached = [client.connectAgent(), reloaded.connectAgent()];
    await reloaded.sees("One, ");
    await openGate(id);
    await Promise.all(attached);
    assert.deepEqual(await client.end(), await reloaded.end());
    return client.end();
  },
  async approve_after_reload(id) {
    await new Client(id).say("pay");
    const client = new Client(id);
    await client.connectAgent();
    await client.runAgent({ resume: client.resume("resolved", true) });
    return client.end();
  },
  async retry(id) {
    const client = new Client(id);
    await client.say("hello");
    const running = client.say(`flaky ${id}`);
    await client.sees("Wrong ");
    await openGate(id);
    await running;
    return client.end();
  },
  async fail(id) {
    const client = new Client(id);
    await client.say("fail");
    return client.end("error");
  },
});
