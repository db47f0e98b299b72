// The page keeps nothing but the chat's id, in its address. All else comes from one AG-UI stream.
// Text enters the page only through `textContent` and `append`, so none is ever taken for HTML.

const $ = (selector, within = document) => within.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const scrollDown = () => $("main").scrollTo(0, $("main").scrollHeight);
const STATUS = { completed: "Ready", cancelled: "Stopped", suspended: "Waiting for you" };

const texts = new Map(); // elements by the id of their message
const calls = new Map(); // and of their call
let chat = /^#[\w-]{1,200}$/.test(location.hash) ? location.hash.slice(1) : "";
let stream;
let busy = false;
let draft; // a message keeps its id until it is accepted, so that to send it again is safe

function bubble(role, text) {
  return Object.assign(document.createElement("div"), { className: role, textContent: text });
}

function addText(id, role, text = "") {
  if (texts.has(id)) return;
  texts.set(id, $("#log").appendChild(bubble(role, text)));
  for (const each of [...$("#waiting").children]) if (each.dataset.id === id) each.remove();
}

function addCall(id, name, args = "") {
  if (!calls.has(id)) calls.set(id, $("#log").appendChild(copyOf("#call")));
  $(".name", calls.get(id)).textContent = name;
  $(".arguments", calls.get(id)).textContent = args;
}

function addResult({ toolCallId, content, metadata }) {
  const card = calls.get(toolCallId);
  $(".result", card).textContent = content;
  $(".outcome", card).textContent = metadata.safepoint.outcome.replace("_", " ");
  $(".outcome", card).classList.add(metadata.safepoint.outcome);
}

function addQuestion({ id, reason, message, toolCallId }) {
  const card = calls.get(toolCallId);
  const form = card.appendChild(copyOf("#question"));
  const editor = $("textarea", form);
  const answer = (read) => act(() => post(`runs/${chat}/answer`, { answers: { [id]: read() } }));
  $(".outcome", card).textContent = "waiting";
  $("p", form).textContent = reason === "approval" ? "This call needs your approval." : message;
  form.edit.hidden = reason === "unknown";
  form.edit.onclick = () => {
    editor.value = JSON.stringify(JSON.parse($(".arguments", card).textContent), null, 2);
    editor.hidden = false;
    form.edit.hidden = true;
    scrollDown();
  };
  form.deny.onclick = () => answer(() => false);
  form.onsubmit = (event) => {
    event.preventDefault();
    answer(() => editor.hidden || { approved: true, editedArgs: JSON.parse(editor.value) });
  };
}

function setStatus(text, isBusy = busy) {
  busy = isBusy;
  $("#status").textContent = text;
  $("#send").textContent = busy ? "Steer" : "Send";
  $("#stop").hidden = !busy;
}

function end(status) {
  stream.close();
  setStatus(status, false);
  for (const card of calls.values()) {
    if ($(".outcome", card).textContent === "running") $(".outcome", card).textContent = "no result";
  }
}

const on = {
  RUN_STARTED: () => setStatus("Working…", true),
  // This comes first, and again if a reply that was under way is lost in a crash.
  MESSAGES_SNAPSHOT({ messages }) {
    texts.clear();
    calls.clear();
    $("#log").replaceChildren();
    for (const message of messages) {
      if (message.role === "tool") addResult(message);
      else addText(message.id, message.role, message.content);
      for (const call of message.toolCalls ?? []) {
        addCall(call.id, call.function.name, call.function.arguments);
      }
    }
  },
  TEXT_MESSAGE_START: (event) => addText(event.messageId, event.role),
  TEXT_MESSAGE_CONTENT: (event) => texts.get(event.messageId).append(event.delta),
  TOOL_CALL_START: (event) => addCall(event.toolCallId, event.toolCallName),
  TOOL_CALL_ARGS: (event) => $(".arguments", calls.get(event.toolCallId)).append(event.delta),
  TOOL_CALL_RESULT: addResult,
  RUN_FINISHED({ outcome, metadata }) {
    outcome.interrupts?.forEach(addQuestion);
    end(STATUS[metadata.safepoint.status]);
  },
  RUN_ERROR: (event) => event.code === "run_failed" && end(event.message),
};

async function attach() {
  const response = await fetch(`chat/ag-ui/${chat}/messages`).catch(() => null);
  if (response?.status === 404) return setStatus("Ready", false);
  const body = await response?.json().catch(() => null);
  if (!body?.waiting) return reconnect();
  $("#waiting").replaceChildren();
  for (const { id, text } of body.waiting) $("#waiting").appendChild(bubble("user", text)).dataset.id = id;
  stream?.close();
  stream = new EventSource(`chat/ag-ui/${chat}/stream`);
  stream.onmessage = ({ data }) => {
    const main = $("main");
    const atTheEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 120;
    const event = JSON.parse(data);
    on[event.type]?.(event);
    if (atTheEnd) scrollDown();
  };
  // After a dropped connection the browser comes back by itself, with the last event's id.
  stream.onerror = () => (stream.readyState === stream.CLOSED ? reconnect() : setStatus("Reconnecting…"));
}

function reconnect() {
  setStatus("Reconnecting…");
  setTimeout(attach, 1000);
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(`chat/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error((await response.json()).error);
  await response.body.cancel(); // a dropped connection never stops a run
}

async function act(request) {
  try {
    $("#problem").textContent = "";
    await request();
    await attach();
  } catch (error) {
    $("#problem").textContent = `That did not work: ${error.message}`;
  }
  scrollDown();
}

async function send(text) {
  if (draft?.text !== text) draft = { id: crypto.randomUUID(), text };
  if (!chat) history.replaceState(null, "", `#${(chat = crypto.randomUUID())}`);
  const messages = [{ id: draft.id, role: "user", content: text }];
  if (busy) await post(`runs/${chat}/steer`, { ...draft, interrupt: true });
  else await post("ag-ui", { threadId: chat, runId: crypto.randomUUID(), messages });
  setStatus("Working…", true);
  draft = undefined;
  if ($("#text").value === text) $("#text").value = "";
}

$("#composer").onsubmit = (event) => {
  event.preventDefault();
  if ($("#text").value.trim()) act(() => send($("#text").value));
};
$("#stop").onclick = () => act(() => post(`runs/${chat}/stop`, { mode: "immediate" }));
for (const hint of document.querySelectorAll("#hints button")) {
  hint.onclick = () => act(() => send(hint.textContent));
}
onhashchange = () => location.reload();

if (chat) attach();
else setStatus("Ready");
$("#model").textContent = await (await fetch("model")).json();
