"use strict";
// Asks the daemon. Every address is relative, so that the page works behind a proxy's prefix.

const TIMEOUT_MS = 8000;
const REPLAY_TIMEOUT_MS = 120000;
const REFUSALS = {
  401: "The daemon needs a user name and a password. Reload the page to enter them.",
  429: "The daemon gets too many requests from this address.",
  502: "The proxy cannot reach the daemon.",
  504: "The proxy cannot reach the daemon.",
};

// What the page knows: the last status, and the other answers that the present view has asked for.
const seen = { status: null, answers: new Map() };

class RequestFailed extends Error {}

async function get(path, query = {}, milliseconds = TIMEOUT_MS) {
  const address = new URL(`api/v1/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  let reply;
  let text;
  try {
    reply = await fetch(address, { signal: AbortSignal.timeout(milliseconds) });
    text = (await reply.text()).trim();
  } catch (error) {
    if (error.name !== "TypeError") throw new RequestFailed(`The daemon did not answer within ${milliseconds / 1000} s.`);
    throw new RequestFailed("The daemon does not answer. Check that it runs, and that your connection to it works.");
  }
  if (text === "starting" || text === "busy") throw new RequestFailed(`The daemon is ${text}.`);
  if (!reply.ok) throw new RequestFailed(REFUSALS[reply.status] ?? `The request failed with status ${reply.status}: ${text.slice(0, 200)}`);
  try {
    return JSON.parse(text);
  } catch {
    throw new RequestFailed("The answer is not from tfwatchd. If a proxy needs a login, reload the page.");
  }
}

// A view is drawn at once with what it has, and again as each answer comes.
// Returns {value, problem}. A new `version` asks anew, one request at a time.
function ask(version, path, query, milliseconds) {
  const key = JSON.stringify([path, query]);
  const answer = seen.answers.get(key) ?? {};
  seen.answers.set(key, answer);
  const mayRetry = answer.problem && answer.failedAt !== seen.status;
  if (!answer.isAwaited && (answer.version !== version || mayRetry)) {
    answer.version = version;
    fill(answer, get(path, query, milliseconds));
  }
  return answer;
}

async function fill(answer, request) {
  answer.isAwaited = true;
  try {
    answer.value = await request;
    answer.problem = "";
  } catch (error) {
    answer.problem = error.message;
    answer.failedAt = seen.status;
  }
  answer.isAwaited = false;
  draw();
}

const everyMinute = () => Math.floor(seen.status.time / 60);

function pending(answer, what) {
  const text = answer.problem ? `Cannot load ${what}. ${answer.problem} The page will try again.` : `Loading ${what}…`;
  return h("p", { class: "faint pending" }, text);
}
