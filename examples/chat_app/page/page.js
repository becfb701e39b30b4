// Users' text reaches the page only as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
let chats = []; // The rows of the list, as far as it has been paged.
let chat; // The open chat: its id, whether it is incognito, and its messages.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

// A button is disabled while its work goes on, and a double click counts once.
function handle(target, work) {
  target.onclick = async ({ detail: clicks }) => {
    if (clicks > 1) return;
    target.disabled = true;
    try { await work(); } finally { target.disabled = false; }
  };
  return target;
}

const button = (label, work, className = "") => handle(element("button", className, label), work);
const day = (moment) => new Date(moment).toLocaleDateString([], { dateStyle: "medium" });

async function api(path, method = "GET", body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => null);
  if (response?.ok) return response;
  const { detail } = (await response?.json().catch(() => null)) ?? {};
  throw new Error(detail ?? "The server can't be reached.");
}

async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return (await api(`${path}?${new URLSearchParams(given)}`)).json();
}

const pathOf = (threadId) => `threads/${encodeURIComponent(threadId)}`;

async function* events(response) {
  let rest = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// With no cursor, it reads again as many as are shown, so the user keeps their place.
async function showThreads(before) {
  const page = await get("threads", before ? { before } : { limit: chats.length > 20 && chats.length });
  chats = [...(before ? chats : []), ...page.items];
  $("threads").replaceChildren(...chats.map(({ id, title }) => {
    const row = element("li", "", button(title || "Untitled", () => openChat({ id }), "title"),
      button("Delete", () => erase(pathOf(id), "Delete this chat for good?", id === chat.id)));
    row.ariaCurrent = id === chat.id ? "true" : null;
    return row;
  }));
  handle($("more-threads"), () => showThreads(page.next)).hidden = !page.next;
  $("diary").replaceChildren(...chats.filter(({ diary }) => diary).slice(0, 5)
    .map(({ updated_at, diary }) => element("li", "", `${day(updated_at)}: ${diary}`)));
}

async function showFacts() {
  const { profile, facts } = await get("facts");
  const forget = (id) => button("Delete", () => erase(`facts/${id}`, "Forget this for good?", false));
  $("profile").replaceChildren(...Object.entries(profile).map(([field, value]) => {
    const fact = facts.find((one) => one.field === field);
    return element("li", "", `${field}: ${value ?? "unknown"} `,
      button("Edit", () => edit(value, (text) => addFact({ text, field }))), fact && forget(fact.id));
  }));
  $("facts").replaceChildren(...facts.filter(({ field }) => !field).map(({ id, text, pinned }) => {
    const change = (to) => api(`facts/${id}`, "PATCH", to).finally(showFacts);
    return element("li", pinned ? "pinned" : "", element("p", "", text),
      button(pinned ? "Unpin" : "Pin", () => change({ pinned: !pinned })),
      button("Edit", () => edit(text, (edited) => change({ text: edited }))), forget(id));
  }));
}

const addFact = (fact) => api("facts", "POST", fact).finally(showFacts);

function citations({ facts, diary, summaries, recalled }) {
  const speaker = (hit) => hit.name ?? { human: "You", ai: "Assistant" }[hit.type] ?? "Tool";
  const sources = [
    ...recalled.map((hit) => element("p", "", `${speaker(hit)}: ${hit.excerpt} `,
      hit.outdated && element("em", "", "(since changed) "),
      button(day(hit.created_at), () => openChat({ id: hit.thread_id, ref: hit.ref })))),
    ...facts.map((fact) => element("p", "", `Fact: ${fact.text}`)),
    ...diary.map((entry) => element("p", "", `Diary: ${entry}`)),
    ...summaries.map((summary) => element("p", "", `Summary: ${summary}`)),
  ];
  const label = element("summary", "", `From memory (${sources.length})`);
  return sources.length > 0 && element("details", "", label, ...sources);
}

function showMessages() {
  const { messages, busy } = chat;
  $("messages").replaceChildren(...messages.map((message, at) => {
    const request = messages.findLast((m, n) => n <= at && m.role === "user");
    const again = (label) => button(label, () => send(request.content, request));
    const actions = message === request
      ? [button("Edit", () => edit(message.content, (text) => send(text, request))),
        at === messages.length - 1 && again("No reply. Ask again")]
      : [request && again("Regenerate")];
    return element("li", message.role + (chat.ref && message.ref === chat.ref ? " cited" : ""),
      element("p", "", message.content), message.given && citations(message.given), ...(busy ? [] : actions));
  }));
  $("earlier").hidden = !chat.earlier;
  $("composer").querySelector("button").disabled = Boolean(busy);
}

async function loadEarlier(into) {
  const page = await get(pathOf(into.id), { before: into.earlier });
  const fromEnd = $("scroll").scrollHeight - $("scroll").scrollTop;
  Object.assign(into, { messages: [...page.items, ...into.messages], earlier: page.next });
  showMessages();
  $("scroll").scrollTop = $("scroll").scrollHeight - fromEnd;
}

// With a `ref`, it opens at that message.
async function openChat({ id, ref, incognito = false }) {
  const mine = (chat = { id: id ?? crypto.randomUUID(), ref, incognito, messages: [] });
  history.replaceState(null, "", incognito ? "#incognito" : `#chat=${encodeURIComponent(mine.id)}`);
  $("incognito").checked = incognito;
  $("notice").hidden = !incognito;
  $("error").textContent = "";
  showMessages();
  await Promise.all([id && loadEarlier(mine), showThreads(), showFacts()]);
  while (ref && mine.earlier && !mine.messages.some((m) => m.ref === ref)) await loadEarlier(mine);
  $("scroll").scrollTop = $("scroll").scrollHeight;
  document.querySelector(".cited")?.scrollIntoView({ block: "center" });
}

// Sending a message again under its old id drops what followed it: an edit, or a regeneration.
async function send(content, old) {
  const mine = chat, { messages: before, incognito } = chat;
  const at = old ? before.indexOf(old) : before.length, later = before.slice(at + 1);
  const dropsTurns = later.some((message) => message.role === "user");
  if (dropsTurns && !confirm(`This drops the ${later.length} messages after it. Go on?`)) return;
  const request = { id: old?.id ?? crypto.randomUUID(), role: "user", content };
  const reply = { id: crypto.randomUUID(), role: "assistant", content: "" };
  const asked = [...before.slice(0, at), request];
  const turn = { messages: incognito ? asked : [request], incognito, replaces: Boolean(old), timezone };
  Object.assign(mine, { messages: [...asked, reply], busy: true });
  $("error").textContent = "";
  showMessages();
  let response;
  try {
    for await (const event of events((response = await api(pathOf(mine.id), "POST", turn)))) {
      if (event.error) throw new Error(event.error);
      reply.given = event.given ?? reply.given;
      reply.content += event.text ?? "";
      showMessages();
      $("scroll").scrollTop = $("scroll").scrollHeight;
    }
  } catch (error) {
    // A failed edit changes nothing. A message that never arrived goes back to where it was typed.
    mine.messages = response && !old ? asked : before;
    if (mine.messages === before && content !== old?.content) $("text").value ||= content;
    throw error;
  } finally {
    await Promise.allSettled([showThreads(), showFacts()]);
    mine.busy = false;
    showMessages();
  }
}

function edit(text, then) {
  $("edited").value = text ?? "";
  $("editor").returnValue = "";
  $("editor").onclose = () => { if ($("editor").returnValue) then($("edited").value); };
  $("editor").showModal();
}

async function erase(path, question, closesChat) {
  if (!confirm(question)) return;
  await api(path, "DELETE");
  // Citations of what was erased go too, so the open chat is read again.
  if (chat.incognito && !closesChat) await Promise.all([showThreads(), showFacts()]);
  else await openChat(closesChat ? {} : { id: chat.id });
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("text").value;
  if (chat.busy || !text.trim()) return;
  $("text").value = "";
  send(text);
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("new").onclick = $("incognito").onchange = () => openChat({ incognito: $("incognito").checked });
handle($("earlier"), () => loadEarlier(chat));
handle($("add-fact"), () => edit("", (text) => addFact({ text })));
handle($("delete-account"), () => erase("account", "Delete all chats and facts for good?", true));
handle($("download"), async () => {
  const href = URL.createObjectURL(await (await api("account")).blob());
  Object.assign(document.createElement("a"), { href, download: "my-data.jsonl" }).click();
});
onunhandledrejection = (event) => {
  $("error").textContent = event.reason.message;
  event.preventDefault();
};
const place = new URLSearchParams(location.hash.slice(1));
openChat({ id: place.get("chat") ?? undefined, incognito: place.has("incognito") });
