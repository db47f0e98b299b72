import assert from "node:assert/strict";
import { ai, Chat } from "./chat.mjs";
import { base, openGate, play, post, version, watcher } from "./common.mjs";

const api = `${base}/ai-sdk/${version}`;
const load = async (id) => (await (await fetch(`${api}/${id}/messages`)).json()).messages;
const isShown = (part) => part.type !== "reasoning" && !part.providerMetadata?.safepoint.discarded;

// Once a question is answered, only the client keeps its approval.
function comparable(messages) {
  const plain = (part) => (part.state === "approval-requested" ? part : { ...part, approval: undefined });
  const kept = messages.map((each) => ({ ...each, parts: each.parts.filter(isShown).map(plain) }));
  return JSON.parse(JSON.stringify(kept));
}

class Client extends Chat {
  constructor(id, messages) {
    const { changed, until } = watcher();
    const finished = [];
    super({
      id,
      messages,
      changed,
      transport: new ai.DefaultChatTransport({ api }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onToolCall: () => assert.fail("the client was asked to run a tool"),
      onFinish: (event) => (finished.push(event), changed()),
    });
    Object.assign(this, { until, finished });
  }

  get parts() {
    return this.messages.flatMap((message) => message.parts);
  }

  sees(text) {
    return this.until(() => this.parts.some((part) => part.text === text));
  }

  async answer(response) {
    const { approval } = this.parts.find((part) => part.state === "approval-requested");
    const count = this.finished.length;
    await this.addToolApprovalResponse({ id: approval.id, ...response });
    await this.until(() => this.finished.length > count);
  }

  /** Its texts, once its messages are found to be the server's. */
  async end(status = "completed") {
    assert.equal(this.error?.message, status === "failed" ? "The run failed. Send a message to go on." : undefined);
    assert.equal(this.lastMessage.metadata.status, status);
    assert.deepEqual(comparable(this.messages), comparable(await load(this.id)));
    await ai.validateUIMessages({ messages: (await load(this.id)).filter((each) => each.parts.length) });
    const parts = this.parts.filter(isShown).flatMap((part) => part.data?.parts ?? [part]);
    return parts.filter((part) => part.type === "text").map((part) => part.text);
  }
}

const answering = (text, response) => async (id) => {
  const client = new Client(id);
  await client.sendMessage({ text });
  await client.end("suspended");
  await client.answer(response);
  return client.end();
};

await play({
  async send(id) {
    const client = new Client(id);
    for (const text of ["think", "crash", "invalid", "a\n\nb"]) await client.sendMessage({ text });
    assert.equal(client.parts.find((part) => part.type === "reasoning").text, "Hm.");
    return client.end();
  },
  async stop(id) {
    const client = new Client(id);
    const running = client.sendMessage({ text: `slow ${id}` });
    await client.sees("One, ");
    await post(`${base}/runs/${id}/stop`);
    await running;
    return client.end("cancelled");
  },
  async steer(id) {
    const client = new Client(id);
    const running = client.sendMessage({ text: `slow ${id}` });
    await client.sees("One, ");
    await post(`${base}/runs/${id}/steer`, { id: "s1", text: "left", interrupt: true });
    await running;
    return client.end();
  },
  approve: answering("pay", { approved: true }),
  async edit(id) {
    const client = new Client(id);
    await client.sendMessage({ text: "pay" });
    const answer = { approved: true, editedArgs: { amount: 3 } };
    await post(`${base}/runs/${id}/answer`, { answers: { [client.parts.at(-1).approval.id]: answer } });
    await client.resumeStream();
    client.messages = await load(id); // the turn may have ended before the client attached
    return client.end();
  },
  deny: answering("pay", { approved: false, reason: "No." }),
  ask: answering("ask", { approved: true, reason: "blue" }),
  delegate: answering("delegate pay", { approved: true }),
  async abandon(id) {
    const client = new Client(id);
    await client.sendMessage({ text: "pay" });
    await client.sendMessage({ text: "never mind" });
    assert.equal(client.lastMessage.parts.at(-1).text, "You said: never mind");
    client.messages = await load(id); // a stream cannot change an earlier message
    return client.end();
  },
  async reattach(id) {
    const client = new Client(id);
    await client.sendMessage({ text: "hello" });
    const running = client.sendMessage({ text: `slow ${id}` });
    await client.sees("One, ");
    await client.stop();
    await running;
    const reloaded = new Client(id, await load(id));
    const attached = [client.resumeStream(), reloaded.resumeStream()];
    await Promise.all([client, reloaded].map((each) => each.until(() => each.status === "streaming")));
    await openGate(id);
    await Promise.all(attached);
    await client.resumeStream(); // nothing is under way
    assert.deepEqual(await client.end(), await reloaded.end());
    return client.end();
  },
  async approve_after_reload(id) {
    await new Client(id).sendMessage({ text: "pay" });
    const client = new Client(id, await load(id));
    await client.answer({ approved: true });
    return client.end();
  },
  async retry(id) {
    const client = new Client(id);
    await client.sendMessage({ text: "hello" });
    const running = client.sendMessage({ text: `flaky ${id}` });
    await client.sees("Wrong ");
    await openGate(id);
    await running;
    assert.equal(client.parts.some((part) => part.text === "Wrong "), version === "6");
    return client.end();
  },
  async fail(id) {
    const client = new Client(id);
    await client.sendMessage({ text: "fail" });
    return client.end("failed");
  },
});
