import { figure } from "./charts.js";
import { bullets, definitions, el, gridTable, withCommands } from "./dom.js";

/** A table of one column reads better as a list. */
function evidenceTable(table) {
  const content = table.head.length === 1 ? bullets(table.rows.flat()) : gridTable(table);
  return el("div", { class: "evidence" }, el("h3", {}, table.title), content);
}

/** A question, the decision in large type, the evidence, and perhaps the chart that shows it. */
export function answerCard({ question, lines, verdict, facts, tables, notes, chart }) {
  const [decision, ...evidence] = lines;
  return el(
    "section",
    { class: "card answer", "data-verdict": verdict ?? false },
    el("h2", {}, question),
    el("p", { class: "decision" }, withCommands(decision)),
    evidence.map((line) => el("p", {}, withCommands(line))),
    facts.length > 0 && definitions("facts", facts),
    tables.map(evidenceTable),
    chart !== null && figure("answer", chart),
    notes.map((line) => el("p", { class: "note" }, line)),
  );
}
