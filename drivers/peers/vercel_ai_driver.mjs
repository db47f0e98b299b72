// The Vercel AI SDK: `streamText`, with the conversation kept as UI messages. That is its
// documented way to persist a chat, and it keeps what an abort leaves half done.
// A cancel is an AbortSignal. Sub-agents are ToolLoopAgents run from a tool.
// Storage is left to the application, so `store` is not declared.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { ToolLoopAgent, convertToModelMessages, generateId, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const FEATURES = ["resume", "cancel", "parallel-tools", "sub-agents", "approvals", "at-least-once", "text-output", "result-output"];
const chats = new Map();
const controllers = new Map();

const say = (type, fields) => console.log(JSON.stringify({ type, ...fields }));

function settings(command, depth) {
  const provider = createOpenAICompatible({ name: "harness", baseURL: command.model_url, apiKey: "unused" });
  const posting = (name, description) =>
    tool({
      description,
      needsApproval: name === "payout",
      inputSchema: z.object({ mark: z.string() }),
      execute: async ({ mark }, { abortSignal, toolCallId }) => {
        const body = JSON.stringify({ mark, key: toolCallId });
        const response = await fetch(`${command.tools_url}/${name}`, { method: "POST", body, signal: abortSignal });
        if (!response.ok) throw new Error(await response.text());
        return response.text();
      },
    });
  const tools = {
    charge: posting("charge", "Has an effect that must not be repeated."),
    upsert: posting("upsert", "Is safe to repeat."),
    payout: posting("payout", "Needs approval."),
  };
  if (depth > 0) {
    const child = new ToolLoopAgent(settings(command, depth - 1));
    tools.helper = tool({
      description: "Does a task.",
      inputSchema: z.object({ task: z.string() }),
      execute: async ({ task }, { abortSignal }) => (await child.generate({ prompt: task, abortSignal })).text,
    });
  }
  return { model: provider("scripted"), tools, stopWhen: stepCountIs(50) };
}

async function activate(command) {
  const { activation, answers, prompt, run } = command;
  const controller = new AbortController();
  controllers.set(activation, controller);
  const partsIn = (state) => (chats.get(run)?.at(-1).parts ?? []).filter((part) => part.state === state);
  for (const part of partsIn("approval-requested").filter((part) => part.input.mark in answers)) {
    part.state = "approval-responded";
    part.approval.approved = answers[part.input.mark];
  }
  let end = { status: "suspended" };
  // A call that was answered must have its result before the SDK takes a new prompt.
  if (prompt ? partsIn("approval-responded").length : !partsIn("approval-requested").length) {
    end = await respond(command, controller);
  }
  if (prompt) {
    const message = { id: generateId(), role: "user", parts: [{ type: "text", text: prompt }] };
    chats.set(run, [...(chats.get(run) ?? []), message]);
    end = await respond(command, controller);
  }
  say("ended", { activation, ...end });
}

async function respond(command, controller) {
  const { activation, run } = command;
  const chat = chats.get(run);
  let end = { status: "completed" };
  try {
    const result = streamText({
      ...settings(command, command.depth),
      messages: await convertToModelMessages(chat, { ignoreIncompleteToolCalls: true }),
      abortSignal: controller.signal,
    });
    const chunks = result.toUIMessageStream({
      originalMessages: chat,
      generateMessageId: generateId,
      onError: String,
      onFinish: ({ messages }) => void chats.set(run, messages),
    });
    for await (const chunk of chunks) {
      if (chunk.type === "text-delta") say("output", { activation, text: chunk.delta });
      if (chunk.type === "tool-output-available") say("output", { activation, text: chunk.output });
      if (chunk.type === "tool-approval-request") end = { status: "suspended" };
      if (chunk.type === "abort") end = { status: "cancelled" };
      if (chunk.type === "error") end = { status: "failed", error: chunk.errorText };
      if (chunk.type === "finish" && chunk.finishReason === "error") end.status = "failed";
    }
  } catch (error) {
    end = { status: "failed", error: String(error) };
  }
  return end;
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.type === "init") {
    const { version } = createRequire(import.meta.url)("ai/package.json");
    say("ready", { protocol: 1, runtime: "Vercel AI SDK", version, features: FEATURES, apis: ["chat"], close: true });
  }
  if (command.type === "start" || command.type === "resume") activate(command);
  if (command.type === "cancel") controllers.get(command.activation).abort();
  if (command.type === "close") chats.delete(command.run);
  if ("id" in command) say("ok", { id: command.id });
}
process.exit();
