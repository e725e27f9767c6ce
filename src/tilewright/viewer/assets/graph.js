// Drawing a plan: square boxes are values, and round ones are steps.

import { adjust, setting } from "address";
import { button, h, pressable, svg } from "dom";
import { best, clamp, largest } from "format";
import { layOut } from "layers";
import { isOperationSelected, selectOperation, selected } from "state";

const [CHARACTER, LINE, LONGEST_LINE] = [6.7, 14, 56]; // pixels, pixels, characters

/** The diagram's nodes with their text and places. It is worked out once. */
export function drawingOf(diagram, profile) {
  if (diagram.drawing) return diagram.drawing;
  const nodes = new Map(
    diagram.nodes.map((node, i) => [i, nodeOf(node, groupsAround(node, diagram), profile.operations)]),
  );
  numberSections(nodes, diagram.edges);
  const [drawn, edges] = withoutCycles(nodes, diagram.edges);
  return (diagram.drawing = { nodes: drawn, groups: diagram.groups, ...layOut(drawn, edges) });
}

/** The groups that hold a node, the outermost first. */
function groupsAround(node, { groups }) {
  const around = [];
  for (let i = node.group; i != null; i = groups[i].parent) around.unshift(groups[i]);
  return around;
}

/**
 * Gives each node the `section` in which it first takes part. A new one begins wherever a loop opens or closes.
 * The layout keeps sections apart, except that a tensor from outside the section's loop is not held in it.
 */
function numberSections(nodes, edges) {
  let [section, group] = [0, undefined];
  for (const ends of edges.map((edge) => edge.map((end) => nodes.get(end)))) {
    const step = ends.find((node) => node.isStep);
    if (step && step.section === undefined && step.groups.at(-1) !== group) {
      section += 1;
      group = step.groups.at(-1);
    }
    for (const node of ends.filter((node) => node.section === undefined))
      Object.assign(node, { section, isHeld: node.groups.at(-1) === group });
  }
}

/** A loop writes the tensor that it began by reading. That is drawn again, and later readers take the copy. */
function withoutCycles(nodes, numberedEdges) {
  const drawn = [...nodes.values()];
  const users = new Map(drawn.map((node) => [node, []]));
  const reaches = (from, to) => {
    const seen = new Set([from]);
    for (const node of seen) users.get(node).forEach((user) => seen.add(user));
    return seen.has(to);
  };
  const edges = numberedEdges.map(([source, target]) => {
    const from = nodes.get(source);
    if (nodes.get(target).section < from.section || reaches(nodes.get(target), from)) {
      drawn.push({ ...nodes.get(target), groups: from.groups, section: from.section, isHeld: from.isHeld });
      nodes.set(target, drawn.at(-1));
      users.set(drawn.at(-1), []);
    }
    users.get(from).push(nodes.get(target));
    return [from, nodes.get(target)];
  });
  return [drawn, edges];
}

function nodeOf(node, groups, known) {
  const { is_step: isStep = false, operation = "" } = node;
  const runs = groups.reduce((product, group) => product * (group.count ?? 1), 1);
  const lines = [...node.lines, operation].flatMap(
    (line) => line.match(new RegExp(`.{1,${LONGEST_LINE}}(?: |$)|.{1,${LONGEST_LINE}}`, "gu")) ?? [],
  );
  return {
    lines,
    isStep,
    groups,
    cycles: node.cycles?.map((figure) => runs * figure), // over all its runs
    assumption: node.missing_kernel || null,
    isResult: Boolean(node.is_result),
    operation: isStep && operation ? operation : [operation, ...node.lines].find((line) => known.has(line)),
    width: CHARACTER * largest(lines, (line) => line.length) + (isStep ? 36 : 18),
    height: LINE * lines.length + 10,
  };
}

/** The picture, and the buttons that scale it. */
export function graphPicture(id, drawing) {
  let scale = null;
  const { width, height, nodes, groups, routes } = drawing;
  const arrow = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    svg("path", { class: "arrow", d: "M0 0L8 4L0 8z" }),
  );
  const image = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    arrow,
    groups.map((group) => outline(group, nodes, width)),
    routes.map((route) => svg("path", { class: "edge", d: pathOf(route), "marker-end": "url(#arrow)" })),
    nodes.map(shapeOf),
  );
  const picture = h("div", { id, class: "graph scroller tall" }, image);
  const fitting = () => (picture.clientWidth - 16) / width;
  const resize = (to) => {
    scale = clamp(to, 0.05, 2);
    Object.assign(image.style, { width: `${width * scale}px`, height: `${height * scale}px` });
  };
  picture.showStart = () => {
    resize(Number(setting("zoom")) || clamp(fitting(), 0.75, 1));
    if (nodes.length) picture.scrollLeft = best(nodes, (node) => -node.y).x * scale - picture.clientWidth / 2;
  };
  /** Scales the picture about the middle of what is in sight. */
  const zoomTo = (wanted) => {
    const [across, down] = [picture.clientWidth / 2, picture.clientHeight / 2];
    const [x, y] = [(picture.scrollLeft + across) / scale, (picture.scrollTop + down) / scale];
    resize(wanted);
    picture.scrollTo(x * scale - across, y * scale - down);
    adjust({ zoom: scale.toFixed(3) });
  };
  const controls = [
    button("+", () => zoomTo(scale * 1.3), { "aria-label": "Zoom in" }),
    button("−", () => zoomTo(scale / 1.3), { "aria-label": "Zoom out" }),
    button("Fit the width", () => zoomTo(Math.min(fitting(), 1))),
  ];
  return { picture, controls };
}

function shapeOf(node, key) {
  const { x, y, width, height, lines, operation } = node;
  const marks = {
    step: node.isStep,
    assumed: node.assumption,
    result: node.isResult,
    selected:
      selected("missing") === null ? isOperationSelected(operation) : node.assumption === selected("missing"),
  };
  const classes = ["node", ...Object.keys(marks).filter((mark) => marks[mark])].join(" ");
  return svg(
    "g",
    { class: classes, "data-key": key, ...(operation && pressable(() => selectOperation(operation))) },
    svg("rect", {
      x: x - width / 2,
      y: y - height / 2,
      width,
      height,
      rx: node.isStep ? Math.min(height / 2, 22) : 2,
    }),
    lines.map((line, i) =>
      svg("text", { x, y: y - height / 2 + 16 + LINE * i, class: i === 0 && "first" }, line),
    ),
  );
}

/** Straight through each layer, and curved between layers. */
function pathOf(route) {
  const [first, last] = [route[0], route.at(-1)];
  const curves = route.slice(1).map((to, i) => {
    const from = route[i];
    const [leaves, enters] = [from.y + from.tall / 2, to.y - to.tall / 2];
    const middle = (leaves + enters) / 2;
    const [out, into] = [from === first ? portOf(from, to) : from.x, to === last ? portOf(to, from) : to.x];
    return `V${leaves}C${out} ${middle} ${into} ${middle - 4} ${into} ${enters - 4}`;
  });
  return `M${portOf(first, route[1])} ${first.y + first.height / 2}${curves.join("")}V${last.y - last.height / 2}`;
}

/** Where on a node's edge a line to another should meet it. */
function portOf(node, other) {
  const reach = Math.max(node.width / 2 - 26, 0);
  return node.x + clamp((other.x - node.x) / 2, -reach, reach);
}

/** A frame around a group's nodes. One that lies within another is narrower, and has its caption lower. */
function outline(group, nodes, width) {
  const members = nodes.filter((node) => node.groups.includes(group));
  if (!members.length) return [];
  const depth = members[0].groups.indexOf(group);
  const [left, margin] = [8 + 6 * depth, Math.max(11 - 4 * depth, 2)];
  const top = Math.min(...members.map((node) => node.y - node.tall / 2)) - margin;
  const bottom = largest(members, (node) => node.y + node.tall / 2) + margin;
  return [
    svg("rect", { class: "group", x: left, y: top, width: width - 2 * left, height: bottom - top, rx: 8 }),
    svg("text", { class: "caption", x: left + 10, y: top + 16 + 10 * depth }, group.label),
  ];
}
