// Talking to the server.
import { api } from "../../../scripts/api.js";
import { element } from "./dom.js";

export const address = (route, query) => api.apiURL(`/menura/${route}?${new URLSearchParams(query)}`);

// A browser plays a sound from its cache whatever the server says, so a file that may have changed needs a `version`.
export const fileAddress = (file, version = "") => address("file", { ...file, version });

// The one way to download.
export const downloadLink = (text, file, title = "Download") =>
  element("a", { className: "menura-download", href: address("file", { ...file, save: "" }), download: "", title, ariaLabel: text || title }, text);

export async function ask(route, query = {}, method = "GET", body = undefined) {
  const response = await api.fetchApi(`/menura/${route}?${new URLSearchParams(query)}`, { method, body: body && JSON.stringify(body) });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// By XMLHttpRequest, because fetch reports no progress while it sends.
export function send(query, file, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address("upload", query));
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onerror = () => reject(new Error(`${query.path} did not arrive: the connection broke, or it is too large.`));
    request.onload = () => {
      const { error = `${query.path} was refused (${request.status}).`, replaceable } = request.response ?? {};
      if (request.status === 200) resolve(request.response);
      else reject(Object.assign(new Error(error), { replaceable }));
    };
    request.send(file);
  });
}
