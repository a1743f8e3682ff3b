// A list that holds only the rows in view, so that thousands cost no more than ten.
import { box } from "./dom.js";

const ROW_HEIGHT = 24;

export function longList(rowOf) {
  const inside = box("menura-rows");
  const frame = box("menura-list", inside);
  let items = [];

  function draw() {
    const first = Math.max(Math.floor(frame.scrollTop / ROW_HEIGHT) - 3, 0);
    const count = Math.ceil(frame.clientHeight / ROW_HEIGHT) + 7;
    inside.style.cssText = `height: ${items.length * ROW_HEIGHT}px; padding-top: ${first * ROW_HEIGHT}px`;
    inside.replaceChildren(...items.slice(first, first + count).map(rowOf));
  }

  frame.addEventListener("scroll", draw);
  new ResizeObserver(draw).observe(frame);
  return {
    element: frame,
    draw,
    fill(given) {
      items = given;
      draw();
    },
  };
}
