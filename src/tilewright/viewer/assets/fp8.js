// Which products run in FP8, at what scales, and what that costs in accuracy.

import { bar } from "charts";
import { card, figures, h, soft } from "dom";
import { best, count, largest, percent, plural, significant, sum } from "format";
import { isOperationSelected, selectOperation } from "state";
import { number, picture, table, text, word } from "table";

const each = (value, format) => (value == null ? "–" : [value].flat().map(format).join(", "));
const most = (value) => (value == null ? null : Math.max(...[value].flat()));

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
    word("Runs in", (x) => (x.in_fp8 ? "FP8" : "F16")),
    word(
      "Scales",
      (x) => most(x.scales),
      (x) => [x.scales ?? []].flat().map((scale, i) => [i > 0 && ", ", "2", h("sup", {}, String(scale))]),
    ),
    has("largest") &&
      number(
        "Largest value",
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
