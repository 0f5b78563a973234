// Shows a fit result.

import { byId, element } from "./dom.js";
import { spoken } from "./form.js";

// The plots' colours.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255"];
const MOST_ROWS = 120; // of one component
const VERDICTS = {
  converged: "Converged",
  max_iterations: "Not converged: out of iterations",
  time_limit: "Not converged: out of time",
  degenerate: "Degenerate",
};

/** Four digits, or more where the interval is narrower than that. */
function figure(value, [low, high] = [0, 0]) {
  const needed = high > low ? Math.ceil(Math.log10(Math.abs(value) / (high - low))) + 2 : 0;
  const digits = Math.min(Math.max(needed, 4), 15);
  const size = Math.abs(value);
  const text = size >= 10 ** (digits - 1) && size < 1e15 ? value.toFixed(0) : value.toPrecision(digits);
  return (Number.isInteger(value) && size < 1e15 ? String(value) : text).replace(/^-/, "−");
}

const score = (value) => value.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 }).replace("-", "−");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** Columns from `firstNumber` on are numbers. Each group of rows is a `tbody`. */
function table(headings, groups, firstNumber) {
  const head = headings.map((text, index) => element("th", { scope: "col", className: index >= firstNumber ? "number" : "" }, text));
  const bodies = groups.map((rows) => element("tbody", {}, ...rows));
  return element("table", {}, element("thead", {}, element("tr", {}, ...head)), ...bodies);
}

const row = (words, numbers) =>
  element("tr", {}, ...words.map((text) => element("td", {}, text)), ...numbers.map((text) => element("td", { className: "number" }, text)));

/** Each number of a parameter, with its name and interval. Of a matrix, only the lower triangle. */
function* scalars(name, value, interval, columns) {
  if (!Array.isArray(value)) return yield [name, value, interval];
  for (const [i, cell] of value.entries()) {
    if (!Array.isArray(cell)) yield [`${name} of ${columns[i]}`, cell, interval?.[i]];
    else for (let j = 0; j <= i; j++) {
      yield [i === j ? `variance of ${columns[i]}` : `${name} of ${columns[j]}, ${columns[i]}`, cell[j], interval?.[i]?.[j]];
    }
  }
}

function parameterTable({ model, confidence_intervals: intervals, columns }) {
  const groups = model.components.map(({ family, ...parameters }, k) => {
    const all = Object.entries(parameters).flatMap(([name, value]) => [...scalars(name, value, intervals?.[k][name], columns)]);
    const rows = all.slice(0, MOST_ROWS).map(([name, value, interval]) => {
      const shown = (number) => figure(number, interval ?? undefined);
      return row([name], [shown(value), ...(intervals ? [interval ? interval.map(shown).join(" to ") : "–"] : [])]);
    });
    if (all.length > MOST_ROWS) rows.push(row([`${all.length - MOST_ROWS} more are in the download`], []));
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = COLOURS[k % COLOURS.length];
    return [element("tr", {}, element("th", { scope: "rowgroup", colSpan: 3 }, swatch, `${k}: ${spoken(family)}`)), ...rows];
  });
  return table(["Parameter", "Estimate", ...(intervals ? ["95% interval"] : [])], groups, 1);
}

function candidateTable(fit, { components = [{ family: "normal" }], criterion = "bic", covariance_type: covariance }) {
  const others = ["bic", "aic", "icl"].filter((name) => name !== criterion);
  const distance = (one) => (one.covariance_type === fit.covariance_type ? Math.abs(one.bic - fit.bic) : Infinity);
  const chosen = fit.candidates.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  const rows = fit.candidates.map((one) => {
    const parts = one.counts.map((count, index) => count && counted(count, spoken(components[index].family))).filter(Boolean);
    const remarks = [covariance === "auto" && one.covariance_type, one.status !== "converged" && spoken(one.status), one === chosen && "chosen"];
    const name = [parts.join(" + "), ...remarks.filter(Boolean)].join(", ");
    const scores = [one[criterion], one[criterion] - chosen[criterion], ...others.map((name) => one[name]), one.log_likelihood];
    const isOut = one.status === "degenerate" && one !== chosen;
    return Object.assign(row([name], scores.map(isOut ? () => "–" : score)), { className: one === chosen ? "best" : "" });
  });
  return table(["Model", criterion.toUpperCase(), "Gap", ...others.map((name) => name.toUpperCase()), "Log-likelihood"], [rows], 1);
}

function describeModel({ components }) {
  const families = components.map(({ family }) => spoken(family));
  return [...new Set(families)].map((name) => counted(families.filter((other) => other === name).length, name)).join(" + ");
}

export function showFit(fit, options, readerWarnings) {
  const name = describeModel(fit.model);
  byId("result-heading").textContent = name;
  byId("plot").alt = `Plot of the data and the fitted ${name}`;
  byId("verdict").textContent = VERDICTS[fit.status];
  byId("verdict").classList.toggle("good", fit.converged);
  const facts = {
    Observations: fit.n.toLocaleString("en"),
    "Missing values": fit.n_missing && fit.n_missing.toLocaleString("en"),
    "Log-likelihood": score(fit.log_likelihood),
    BIC: score(fit.bic),
    Iterations: fit.iterations.toLocaleString("en"),
    Search: `${counted(fit.search.starts, "start")}${fit.search.complete ? "" : ", cut short"}`,
    "Rounded to": fit.resolution && String(fit.resolution),
    "Goodness of fit": fit.goodness_of_fit && `p = ${fit.goodness_of_fit.p_value.toPrecision(2)}`,
  };
  byId("facts").replaceChildren(
    ...Object.entries(facts).filter(([, text]) => text).map(([term, text]) => element("div", {}, element("dt", {}, term), element("dd", {}, text))),
  );
  const messages = new Set([...readerWarnings, ...fit.warnings].map(({ message }) => message));
  byId("warnings").replaceChildren(...[...messages].map((message) => element("li", {}, message)));
  byId("parameters").replaceChildren(parameterTable(fit));
  byId("choice").hidden = !fit.candidates;
  if (fit.candidates) byId("candidates").replaceChildren(candidateTable(fit, options));
}
