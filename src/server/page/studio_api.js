// The studio's requests to the server.

import { request } from "./api.js";
import { byId, showError } from "./dom.js";
import { storedKey } from "./store.js";

let key = storedKey.load();

// A seed may have 63 bits, and a number holds 53.
function exactSeeds(name, value, context) {
  return name.endsWith("seed") && value > Number.MAX_SAFE_INTEGER && /^\d+$/.test(context?.source) ? BigInt(context.source) : value;
}

export const jsonText = (whole) => JSON.stringify(whole, (_, value) => (typeof value === "bigint" ? JSON.rawJSON(value) : value), 2);

export const hasKey = () => key !== "";
export const get = (path, options) => request(path, key, options);
export const getJson = async (path) => JSON.parse(await (await get(path)).text(), exactSeeds);
export const remove = (path) => request(path, key, { method: "DELETE" });

export async function post(path, body = {}) {
  const options = { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body) };
  return (await request(path, key, options)).json();
}

export function warn(text) {
  byId("alerts").hidden = !text;
  showError(text);
}

export function showFailure(failure) {
  if (failure.status !== 401) return warn(failure.message);
  byId("open-key").hidden = false;
  byId("key-title").textContent = key ? "The server does not know that key" : "This server needs an API key";
  if (!byId("key").open) byId("key").showModal();
}

// A handler that shows its failure.
export const attempt = (action) => async (...given) => {
  warn("");
  try {
    await action(...given);
  } catch (failure) {
    showFailure(failure);
  }
};

export function onNewKey(action) {
  byId("open-key").addEventListener("click", () => byId("key").showModal());
  byId("key").addEventListener("submit", ({ target }) => {
    key = target.elements.key.value.trim();
    target.reset();
    storedKey.save(key);
    action();
  });
}

byId("dismiss").addEventListener("click", () => warn(""));
