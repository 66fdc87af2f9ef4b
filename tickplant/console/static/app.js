import { dropCharts } from "./charts.js";
import { h, panel } from "./dom.js";
import { connect, leavePage, request } from "./link.js";
import { checks } from "./pages/checks.js";
import { jobs } from "./pages/jobs.js";
import { live } from "./pages/live.js";
import { loads } from "./pages/loads.js";
import { overview } from "./pages/overview.js";
import { sql, tables } from "./pages/tables.js";

const PAGES = { Overview: overview, Live: live, Tables: tables, SQL: sql, Jobs: jobs, Checks: checks, Loads: loads };
const [main, nav, who] = ["main", "nav", "#who"].map((selector) => document.querySelector(selector));
let loggedIn = false;

function show(...content) {
  main.replaceChildren(...content);
}

function draw() {
  leavePage();
  dropCharts(main);
  const names = Object.keys(PAGES);
  const current = names.find((name) => `#${name.toLowerCase()}` === location.hash) ?? names[0];
  const link = (name) => h("a", { href: `#${name.toLowerCase()}`, className: name === current ? "current" : "" }, name);
  nav.replaceChildren(...names.map(link));
  show(...PAGES[current]());
}

function onLogin(user) {
  loggedIn = true;
  who.replaceChildren(user, h("button", { onclick: () => request("logout", {}) }, "Log out"));
  draw();
}

function onRefusal(reason) {
  loggedIn = false;
  leavePage();
  dropCharts(main);
  nav.replaceChildren();
  who.replaceChildren();
  const how = h("p", {}, "Run ", h("code", {}, "tickplant console"), " and open the link that it prints.");
  show(h("div", { className: "login" }, panel("Log in", [], how, h("p", { className: "faint" }, reason))));
}

function route() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  if (token || !loggedIn) connect(token, onLogin, onRefusal);
  else draw();
}

addEventListener("hashchange", route);
route();
