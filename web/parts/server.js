// Talking to the server.
import { api } from "../../../scripts/api.js";

export const address = (route, query) => api.apiURL(`${route}?${new URLSearchParams(query)}`);

export const view = (file) => address("/view", file);

export async function ask(route, query = {}, method = "GET") {
  const response = await api.fetchApi(`/menura/${route}?${new URLSearchParams(query)}`, { method });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// By XMLHttpRequest, because fetch reports no progress while it sends.
export function send(kind, path, file, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address("/menura/upload", { kind, path }));
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onerror = () => reject(new Error(`${path} did not arrive: the connection broke, or it is too large.`));
    request.onload = () => {
      if (request.status === 200) resolve(request.response);
      else reject(new Error(request.response?.error ?? `${path} was refused (${request.status}).`));
    };
    request.send(file);
  });
}
