// The lists of corrections and notices. They follow the zoom and the search.

const chosenActions = new Set(ACTIONS);
/** The serial numbers of the corrections that are unfolded. */
const unfolded = new Set();
let revealCorrection = () => {};

function deed({ action, cpus, amount, applied }) {
  return `${applied ? "" : "would "}${action}${action === "throttle" ? ` to ${number(cpus)} CPUs` : amount ? ` ${amount}` : ""}`;
}

const tag = (tone, text) => element("span", `tag ${tone}`, text);
const terms = (facts) => element("dl", "", ...facts.filter(Boolean).flatMap(([term, fact]) => [element("dt", "", term), element("dd", "", fact)]));
const when = ({ at }) => element("span", "muted", clock(at, 0.001));
const subject = ({ signal, victim }) => `${signal} of ${victim ? nameOf(victim) : "the node"}`;

function outcomeOf({ applied, outcome }) {
  if (!outcome) return applied ? "None was recorded." : "Not applied.";
  const [status, detail] = outcome;
  return [status, detail].filter(Boolean).join(": ");
}

function verdictOf({ applied, verdict, evidence }) {
  if (!applied) return "None, since it was not applied.";
  if (!verdict) return "None was reached.";
  if (verdict.helped === null) return "Unjudged: the signal was not seen in time after it took effect.";
  const change = `${evidence.signal} went from ${number(evidence.value)} to ${number(verdict.value_after)}`;
  return verdict.helped ? `Helped: ${change}, at least half way back.` : `Did not help: ${change}.`;
}

/** The samples around a correction, against the baseline. */
function drawCloseUp(canvas, { action, evidence }) {
  const points = evidence.close_up;
  const pen = penOf(canvas);
  pen.translate(GUTTER, 0);
  const [width, bottom] = [canvas.clientWidth - GUTTER - 4, canvas.clientHeight - 20];
  const [from, to] = [Math.min(points[0][0], 0), Math.max(points.at(-1)[0], 0)];
  const x = (time) => ((time - from) / (to - from || 1)) * width;
  const y = drawScale(pen, [evidence.baseline, ...points.map(([, value]) => value)], 20, bottom);
  pen.fillText(`${evidence.signal}, each sample, against its baseline`, 0, 7, width);
  if (from < 0) pen.fillText(`${duration(-from)} before`, 0, bottom + 13);
  pen.textAlign = "right";
  if (to > 0) pen.fillText(`${duration(to)} after`, width, bottom + 13);
  ink(pen, "rule");
  rule(pen, 0, width, bottom);
  ink(pen, toneOf(action));
  pen.fillRect(x(0) - 1, 16, 2, bottom - 16);
  ink(pen, "baseline", 1, [4, 3]);
  rule(pen, 0, width, y(evidence.baseline));
  // Dots and no line, since a line would claim values where there were none.
  ink(pen, "signal");
  for (const [time, value] of points) {
    pen.beginPath();
    pen.arc(x(time), y(value), 2, 0, 2 * Math.PI);
    pen.fill();
  }
}

function caseOf(correction) {
  const { evidence } = correction;
  const facts = [
    ["Target", fullName(correction.target)],
    ["Reason", correction.reason],
    ["Evidence", evidence ? `${subject(evidence)} was ${number(evidence.value)} against ${number(evidence.baseline)}, as ${evidence.detector} found.` : "None: it answers no harm."],
    ["Outcome", outcomeOf(correction)],
    evidence && ["Verdict", verdictOf(correction)],
    ["Sample", `#${correction.index}${hasDates ? `, ${correction.clock}` : ""}`],
    ["", button("Show on the timeline", () => showOnTimeline(correction))],
  ];
  const canvas = evidence?.close_up.length ? element("canvas") : null;
  if (canvas) {
    canvas.style.height = "140px";
    plotOf.set(canvas, { draw: () => drawCloseUp(canvas, correction) });
    watcher.observe(canvas);
  }
  return element("div", "case", terms(facts), canvas);
}

function correctionRow(correction) {
  const { serial, action, target, evidence, outcome, verdict } = correction;
  const why = evidence ? `${subject(evidence)}: ${number(evidence.value)} against ${number(evidence.baseline)}` : correction.reason;
  const results = element("span", "",
    outcome && outcome[0] !== "done" && tag(outcome[0] === "failed" ? "bad" : "caution", outcome[0]),
    verdict?.helped != null && (verdict.helped ? tag("good", "helped") : tag("plain", "did not help")));
  const what = element("span", "what", element("strong", "", nameOf(target)), " ", element("span", "muted", why));
  const made = element("details", "", element("summary", "", when(correction), tag(toneOf(action), deed(correction)), what, results));
  made.id = `correction-${serial}`;
  made.ontoggle = () => {
    unfolded[made.open ? "add" : "delete"](serial);
    if (made.open && made.children.length === 1) made.append(caseOf(correction));
  };
  made.open = unfolded.has(serial);
  return made;
}

function noticeRow(notice) {
  const tone = { failed: "bad", "probe failed": "bad", guilty: "bad", probing: "signal", "nobody guilty": "plain", operator: "signal", undemoted: "plain" }[notice.kind] ?? "caution";
  const who = notice.executor !== null && element("strong", "", nameOf(notice.executor));
  return element("div", "notice", when(notice), tag(tone, notice.kind), element("span", "", who, " ", notice.message));
}

function showEvents() {
  const none = (all) => (all.length ? "None in this view, with these filters." : "There are none.");
  const corrections = data.corrections.filter(
    ({ at, action, target, evidence }) => isInView(at) && chosenActions.has(action) && [target, evidence?.victim].some(matchesSearch),
  );
  byId("corrections").querySelectorAll("canvas").forEach(forget);
  revealCorrection = paged(byId("corrections"), corrections, 25, correctionRow, none(data.corrections));
  showEpisodes(none);
  const notices = data.notices.filter(({ at, executor }) => isInView(at) && matchesSearch(executor));
  paged(byId("notices"), notices, 15, noticeRow, none(data.notices));
}

function showActionChips() {
  const made = ACTIONS.filter((action) => ledger.corrections[action]);
  const label = (action) => `${action} ${number(ledger.corrections[action])}`;
  byId("actions").replaceChildren(...made.map((action) => chip(label(action), action, chosenActions, showEvents)));
}

function openCorrection(correction) {
  unfolded.add(correction.serial);
  chosenActions.add(correction.action);
  showActionChips();
  showEvents();
  revealCorrection(correction);
  byId(`correction-${correction.serial}`)?.scrollIntoView({ block: "center" });
}
