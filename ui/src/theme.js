// Light or dark: as the system says, until the button is pressed.

import { find, patch } from "./dom.js";

const button = find("#theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  return (localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light")) === "dark";
}

function show() {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  patch(button, isDark() ? "Light" : "Dark");
}

export function startTheme() {
  button.onclick = () => {
    // Going back to the system's choice also goes back to following it.
    if (isDark() === systemIsDark.matches) localStorage.setItem("theme", isDark() ? "light" : "dark");
    else localStorage.removeItem("theme");
    show();
  };
  systemIsDark.onchange = show;
  show();
}
