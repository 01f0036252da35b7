// Apply the stored theme before the first paint.
"use strict";

const THEME_KEY = "ccproxy-theme";
const THEME_MAX_AGE_SECONDS = 365 * 86400;

// A cookie is shared by all ports of a host, but a `file:` page has no cookies.
const themeStore = location.protocol === "file:"
  ? { read: () => localStorage.getItem(THEME_KEY), write: (theme) => localStorage.setItem(THEME_KEY, theme) }
  : {
      read: () => document.cookie.match(`(?:^|; )${THEME_KEY}=(light|dark)`)?.[1],
      write: (theme) => (document.cookie = `${THEME_KEY}=${theme}; path=/; max-age=${THEME_MAX_AGE_SECONDS}; samesite=lax`),
    };

// Storage throws if the browser blocks site data. The theme then lasts until the page is closed.
function ignoreStorageError(accessStorage) {
  try {
    return accessStorage();
  } catch {
    return null;
  }
}

function applyStoredTheme() {
  const theme = ignoreStorageError(themeStore.read);
  if (theme) document.documentElement.dataset.theme = theme;
}

function toggleTheme() {
  const root = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? systemTheme) === "dark" ? "light" : "dark";
  ignoreStorageError(() => themeStore.write(root.dataset.theme));
}

applyStoredTheme();
addEventListener("pageshow", applyStoredTheme);
