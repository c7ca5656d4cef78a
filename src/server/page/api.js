// Requests to the server. Addresses are relative, so the page also works behind a proxy's prefix.

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function request(path, key, options = {}) {
  const headers = options.body instanceof FormData ? {} : { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ServerError("The server cannot be reached. Check that it is running.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? body?.error ?? response.statusText;
  throw new ServerError(`Error ${response.status}: ${message}`, response.status);
}

export async function fetchChatModels(key) {
  const { data, models } = await (await request("v1/models", key)).json();
  return data.filter((_, i) => models[i].capabilities.includes("completion"));
}

// Asking about a model does not load it.
export async function fetchProps(model, key) {
  return (await request(`props?${new URLSearchParams({ model, autoload: false })}`, key)).json();
}

// Yields each chunk of a reply. A stream that ends before [DONE] is an error.
export async function* streamChat(body, key, signal) {
  const options = { method: "POST", signal, body: JSON.stringify({ ...body, stream: true }) };
  const response = await request("v1/chat/completions", key, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("The connection ended before the reply did.");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ServerError(`Error: ${chunk.error.message}`);
      yield chunk;
    }
  }
}
