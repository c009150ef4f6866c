import { figure } from "./charts.js";
import { bullets, card, el, gridTable, report } from "./dom.js";
import { chooser, chosen } from "./state.js";

const openFindings = 5;
const openGalleries = 6;

export function galleriesWith(view) {
  return report.galleries.filter((gallery) => gallery.charts.some((chart) => chart.view === view));
}

function withMore(items, shown, draw) {
  if (items.length <= shown) return draw(items);
  const more = el("details", {}, el("summary", {}, `${items.length - shown} more`), draw(items.slice(shown)));
  return el("div", {}, draw(items.slice(0, shown)), more);
}

function headline() {
  const finished = report.runs.filter((run) => run.status === "complete");
  return `${finished.length} of ${report.runs.length} ${report.runs.length === 1 ? "run" : "runs"} finished.`;
}

export function findingsView() {
  const telling = report.galleries.filter((gallery) => gallery.findings.length > 0);
  const cards = (galleries) =>
    el(
      "div",
      {},
      galleries.map((gallery) => card(gallery.name, withMore(gallery.findings, openFindings + 3, bullets))),
    );
  const lead = report.galleries[0]?.charts.filter((chart) => chart.view === "scaling" && !chart.run) ?? [];
  return [
    el("p", {}, headline()),
    report.warnings.length > 0 &&
      el(
        "section",
        { class: "card warnings" },
        el("h2", {}, "Validity warnings"),
        withMore(report.warnings, openFindings, bullets),
      ),
    withMore(telling, openGalleries, cards),
    el(
      "div",
      { class: "charts" },
      lead.slice(0, lead.length > 2 ? 2 : 1).map((chart) => figure(chart.name, chart.spec)),
    ),
  ];
}

/** The charts of one workload; those of single runs come with a chooser. */
export function galleryView(view) {
  const galleries = galleriesWith(view);
  const names = galleries.map((each) => each.name);
  const gallery = galleries[names.indexOf(chosen("workload", names))];
  const charts = gallery.charts.filter((chart) => chart.view === view);
  const runs = [...new Set(charts.map((chart) => chart.run).filter(Boolean))];
  const run = chosen("run", runs, charts.find((chart) => chart.run && chart.preferred)?.run ?? runs[0]);
  const draw = (owner) =>
    el(
      "div",
      { class: "charts" },
      charts.filter((chart) => chart.run === owner).map((chart) => figure(chart.name, chart.spec)),
    );
  return [
    el("div", { class: "controls" }, chooser("Workload", "workload", names, gallery.name)),
    draw(""),
    runs.length > 0 && el("div", { class: "controls" }, chooser("Run", "run", runs, run)),
    runs.length > 0 && draw(run),
    view === "scaling" && card("Speedup", gridTable(gallery.speedups)),
  ];
}
