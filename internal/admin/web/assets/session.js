// This module holds the session key that signing in returns. Unlike the cookie,
// localStorage is not shared with other ports of this host.
const storageKey = `weir-session ${location.pathname}`;

const issued = new URLSearchParams(location.hash.slice(1)).get("session");
if (issued) {
  localStorage.setItem(storageKey, issued);
  history.replaceState(null, "", location.pathname);
}

export function getSessionKey() {
  try {
    return localStorage.getItem(storageKey) ?? "";
  } catch {
    return ""; // The browser blocks storage, which a stage with no token doesn't need.
  }
}

export const deleteSessionKey = () => localStorage.removeItem(storageKey);

/** Returns the URL of a path that needs the session key. @param {string} path */
export const addSessionKey = (path) => `${path}?${new URLSearchParams({ session: getSessionKey() })}`;
