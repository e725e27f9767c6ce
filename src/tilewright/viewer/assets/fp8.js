// Which products run in FP8, at what scales, and what that costs in accuracy.

import { bar } from "charts";
import { card, figures, h, soft } from "dom";
import { best, count, largest, percent, plural, significant, sum } from "format";
import { isOperationSelected, selectOperation } from "state";
import { number, picture, table, text } from "table";

const each = (value, format) => (value == null ? "–" : [value].flat().map(format).join(", "));
const most = (value) => (value == null ? null : Math.max(...[value].flat()));

const REASONS = {
  "by name": "--keep-f16 names it",
  "by measurement": "FP8 did too much harm on the samples",
  "by the plan": "the plan chose it, for speed or as a plan file asks",
};

/** A product's type. One in FP8 that is also `kept` runs in F16 in some layers or on some chips. */
function typeOf({ in_fp8: inFp8, kept }) {
  if (!inFp8) return ["F16 ", soft(`because ${REASONS[kept] ?? kept}`)];
  return kept ? ["FP8 ", soft("in part, since the plan chose F16 for the rest")] : "FP8";
}

/** An operand's scale, what the operand is, and where the scale comes from. Old programs lack `operands`. */
function scaleOf(product, side) {
  const operand = product.operands?.[side];
  const calibrated = product.largest != null;
  const origins = {
    weights: "weights, from their values",
    "absent weights": "weights, a default, as their values are absent",
    softmax: "softmax terms, fixed",
    activations: `activations, ${calibrated ? "calibrated" : "an uncalibrated default"}`,
  };
  const origin = origins[operand] ?? (calibrated ? "calibrated" : "not calibrated");
  return ["2", h("sup", {}, String(product.scales[side]).replace("-", "−")), " ", soft(origin)];
}

export function fp8View({ fp8: products, summary }) {
  const has = (key) => products.some((product) => product[key] != null);
  const inFp8 = products.filter((product) => product.in_fp8);
  const worst = best(inFp8, (product) => product.error ?? -1);
  const clipped = (product) => (product.clipped == null ? null : sum([product.clipped].flat()));
  const greatest = largest(products, (product) => product.error ?? 0);
  const columns = [
    text(
      "Product",
      (x) => x.name,
      (x) => [x.name, " ", soft(x.source)],
    ),
    has("iteration") && number("Iteration", (x) => x.iteration),
    text("Runs in", (x) => (x.in_fp8 ? "FP8" : "F16"), typeOf),
    ...["Left operand's scale", "Right operand's scale"].map((title, side) =>
      text(
        title,
        (x) => x.scales[side],
        (x) => scaleOf(x, side),
      ),
    ),
    has("largest") &&
      number(
        "Largest, left and right",
        (x) => most(x.largest),
        (_, x) => each(x.largest, significant),
      ),
    has("clipped") && number("Clipped", clipped, significant),
    has("error") && number("Error", (x) => x.error, percent),
    has("error") && picture((x) => bar([[x.in_fp8 ? "compute" : "reserved", x.error ?? 0]], greatest)),
  ];
  const listing = table("fp8-table", products, columns, {
    selected: (product) => isOperationSelected(product.name),
    choose: (product) => selectOperation(product.name),
    height: "tall",
  });
  return [
    figures(
      ["In FP8", percent(summary.fp8_share), "of the arithmetic in products with weights"],
      ["Products", count(inFp8.length), `of ${plural(products.length, "product")} run in FP8`],
      worst?.error != null && ["Largest error in FP8", percent(worst.error), worst.name],
    ),
    card(
      {
        title: "FP8 by product",
        note: "A value is its 8-bit code times its tensor's scale, and a code reaches 240. A product in F16 shows what FP8 would have done.",
      },
      listing,
    ),
  ];
}
