// Calls the server, and shows whether it is there and how far its album is indexed.

const MS_BETWEEN_CHECKS = 1500, MS_TO_ANSWER_A_CHECK = 10_000;
const GONE = "The server does not answer. Start densecap serve again, and this page will go on.";

/** Returns the reply to a request, or throws an error with the server's reason. */
async function call(path, parameters = {}, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? {Authorization: `Bearer ${token}`} : {};
  if (options.body) headers["Content-Type"] = "application/octet-stream";
  const request = {method: options.body ? "POST" : "GET", headers, ...options};
  const reply = await fetch(`${path}?${new URLSearchParams(parameters)}`, request).catch(error => {
    throw error.name === "AbortError" ? error : new Error("The request did not reach the server.");
  });
  if (reply.ok) return reply;
  const {detail} = await reply.json().catch(() => ({detail: `The server failed with status ${reply.status}.`}));
  throw Object.assign(new Error(detail), {status: reply.status});
}

/** Runs one job at a time, and shows its state in an element. A new job ends the one before. */
class Activity {
  #controller;

  constructor(status) {
    this.status = status;
  }

  /** `job` gets the signal that ends it, and may return a line to show once it is done. */
  async run(line, job) {
    this.#controller?.abort();
    const {signal} = this.#controller = new AbortController();
    this.#show(line);
    try {
      const done = await job(signal);
      if (!signal.aborted) this.#show(done ?? "");
    } catch (error) {
      if (!signal.aborted) this.#show(error.message, "problem");
    }
  }

  #show(textContent, className = "") {
    Object.assign(this.status, {textContent, className});
  }
}

function showAlbum(album) {
  document.body.classList.toggle("album", Boolean(album));
  if (!album) return;
  const {photographs, left, unreadable, error} = album, all = counted(photographs, "photograph");
  Object.assign(byId("progress"), {hidden: !left, max: photographs, value: photographs - left});
  byId("album").textContent = [
    left ? `Indexed ${withCommas(photographs - left)} of ${all}.` : `The album has ${all}.`,
    unreadable ? `${withCommas(unreadable)} could not be read.` : "",
    error ? `Indexing has stopped: ${error}` : "",
  ].join(" ").trim();
}

async function checkServer() {
  let status = 200;
  try {
    showAlbum((await (await call("health", {}, {signal: AbortSignal.timeout(MS_TO_ANSWER_A_CHECK)})).json()).album);
  } catch (error) {
    ({status} = error);
  }
  const refusal = sessionStorage.getItem("token") ? "The server does not accept this token." : "";
  const problem = {200: "", 401: refusal}[status] ?? GONE;
  if (byId("gone").textContent !== problem) byId("gone").textContent = problem;  // A screen reader says each change.
  byId("sign-in").hidden = status !== 401;
}

async function keepChecking() {
  await checkServer();
  setTimeout(keepChecking, MS_BETWEEN_CHECKS);
}

byId("sign-in").onsubmit = async event => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  await checkServer();
  searchForAddress();
};
keepChecking();
