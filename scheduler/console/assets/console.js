// The server renders everything. This fetches pages again, and swaps parts of them in.

const one = (selector, root = document) => root.querySelector(selector);
const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const warn = (text) => Object.assign(one("#stale"), { textContent: text, hidden: !text });
const post = (form, options) => fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)), ...options });

// Keeps the focus, the scrolling and any selection of text.
function swap(selector, fresh) {
  for (const old of document.querySelectorAll(selector)) {
    const next = fresh.getElementById(old.id);
    const isInUse = old.matches(":active") || old.querySelector(".fault") || (!getSelection().isCollapsed && getSelection().containsNode(old, true));
    if (!next || next.innerHTML === old.innerHTML || isInUse) continue;
    const all = (kinds) => [...old.querySelectorAll(kinds)];
    const name = (it) => `${it.getAttribute("href") ?? it.form?.action + it.form?.elements.name?.value}${it.textContent}`;
    const focused = old.contains(document.activeElement) && name(document.activeElement);
    const scrolls = all(".scroll").map((it) => it.scrollLeft);
    old.replaceChildren(...next.childNodes);
    all(".scroll").forEach((it, index) => (it.scrollLeft = scrolls[index] ?? 0));
    if (focused) all("a, button").find((it) => name(it) === focused)?.focus({ preventScroll: true });
  }
}

async function keepLive() {
  const stale = one("#stale");
  for (;;) {
    await sleep(2000);
    if (document.hidden) continue;
    let trouble = stale.dataset.offline;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(8000) });
      const fresh = await parse(response);
      const shard = (page) => one("[data-shard]", page)?.dataset.shard;
      if (response.redirected || (response.ok && (one("#refused") || shard(fresh) !== shard(document)))) return location.reload();
      swap("[data-live]", fresh);
      trouble = response.ok || one("#refused") ? "" : (one("#refusal", fresh)?.textContent ?? trouble);
    } catch {
      // The banner says so.
    }
    warn(trouble);
  }
}

// A refusal is shown in the form, so that nothing that was typed is lost.
async function act(event) {
  const form = event.target;
  if (!form.matches("[data-action]")) return;
  event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  one(".fault", form)?.remove();
  let refusal = one("#stale").dataset.offline;
  try {
    const response = await post(form);
    if (response.redirected) return response.url === location.href.split("#")[0] ? location.reload() : location.assign(response.url);
    refusal = one("#refusal", await parse(response))?.textContent ?? refusal;
  } catch {
    // The form says so.
  }
  const fault = form.appendChild(Object.assign(document.createElement("p"), { className: "fault", role: "alert", textContent: refusal }));
  if (form.closest("[data-live]")) setTimeout(() => fault.remove(), 8000);
  form.ariaBusy = null;
}

function tendEditor(form) {
  let [latest, hasDraft, isCleared] = [null, false, false];
  addEventListener("beforeunload", (event) => hasDraft && !isCleared && event.preventDefault());
  form.addEventListener("input", async () => {
    hasDraft = true;
    latest?.abort();
    const { signal } = (latest = new AbortController());
    await sleep(200);
    try {
      swap("[data-checked]", await parse(await post(form, { signal })));
    } catch {
      // A later key has taken over.
    }
  });
  // The draft stays in the page if the session has ended or the node is away.
  form.addEventListener("submit", async (event) => {
    if (isCleared) return;
    event.preventDefault();
    const response = await fetch(form.action).catch(() => null);
    const csrf = response && one("[name=csrf]", await parse(response));
    if (!csrf) return warn(response?.redirected ? form.dataset.signedOut : one("#stale").dataset.offline);
    [form.elements.csrf.value, isCleared] = [csrf.value, true];
    form.requestSubmit(event.submitter);
  });
}

function followOutput(output) {
  const [address, decoder] = [new URL(output.dataset.events, location), new TextDecoder()];
  let [events, text, attempt, hasEnded] = [null, "", 0, false];
  // A browser has six connections to a host, and gives up for good if a proxy answers with an error.
  const tend = () => {
    if (document.hidden || hasEnded) return events?.close();
    if (events && events.readyState !== EventSource.CLOSED) return;
    events = Object.assign(new EventSource(address), { onmessage: show });
    events.addEventListener("end", () => ((hasEnded = true), tend()));
  };
  const show = ({ data, lastEventId }) => {
    lastEventId.split(":").forEach((value, index) => address.searchParams.set(["attempt", "offset"][index], value));
    const part = JSON.parse(data);
    if (attempt && part.attempt !== attempt) text += `\n[${output.dataset.attempt} ${part.attempt}]\n`;
    if (part.notice && part.attempt) text += `[${part.notice}]\n`;
    attempt = part.attempt;
    text += decoder.decode(Uint8Array.from(atob(part.bytes), (byte) => byte.charCodeAt(0)), { stream: true });
    text = text.slice(-(1 << 18));
    const isAtTheEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 20;
    output.textContent = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");
    if (isAtTheEnd) output.scrollTop = output.scrollHeight;
  };
  tend();
  setInterval(tend, 1000);
}

// The link of `quoron dev` has its token after the #, which reaches no server and no log.
function prepareSignIn(form) {
  form.elements["quoron-zone"].value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (!location.hash.startsWith("#token=")) return;
  form.elements.token.value = decodeURIComponent(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
  form.submit();
}

document.addEventListener("submit", act);
for (const [selector, start] of [["[data-live]", keepLive], ["#editor", tendEditor], ["#output", followOutput], ["#sign-in", prepareSignIn]]) {
  if (one(selector)) start(one(selector));
}
