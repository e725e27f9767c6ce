// Keeping the keyboard's focus and the scroll positions while the page is drawn anew.

const focusable = () => [...document.querySelectorAll("a, button, input, select, [tabindex]")];

/** What identifies an element from one drawing to the next: where it is, and its key or its name. */
function identityOf(element) {
  const name = element.dataset.key ?? element.getAttribute("aria-label") ?? element.textContent;
  return JSON.stringify([element.closest("[id]")?.id, element.tagName, name]);
}

/** Notes the user's place, and returns a function that puts it back. */
export function rememberPlace() {
  const active = document.activeElement;
  const identity = active && active !== document.body && identityOf(active);
  const alike = () => focusable().filter((element) => identityOf(element) === identity);
  const rank = identity && alike().indexOf(active);
  const scrolled = [...document.querySelectorAll(".scroller")].map((x) => [x.id, x.scrollLeft, x.scrollTop]);
  const top = scrollY;

  return (sameView) => {
    for (const [id, left, top] of sameView ? scrolled : []) document.getElementById(id)?.scrollTo(left, top);
    scrollTo(0, sameView ? top : 0);
    if (!identity) return;
    const successor = alike()[rank] ?? document.querySelector("#timeline, main .selected[tabindex]");
    successor?.focus({ preventScroll: true });
  };
}

/** Scrolls a table or a graph to its first selected item, unless one is in sight. */
export function revealSelected(scroller) {
  const frame = scroller.getBoundingClientRect();
  const boxes = [...scroller.querySelectorAll(".selected")].map((element) => element.getBoundingClientRect());
  if (!boxes.length || boxes.some((box) => box.bottom > frame.top + 32 && box.top < frame.bottom - 8)) return;
  const [first] = boxes;
  scroller.scrollTop += first.top - frame.top - frame.height / 4;
  if (scroller.matches(".graph"))
    scroller.scrollLeft += first.left - frame.left - (frame.width - first.width) / 2;
}
