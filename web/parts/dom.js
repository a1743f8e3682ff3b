// Building elements. Text only ever becomes a text node, so a file's name cannot become markup.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const box = (className, ...children) => element("div", { className }, ...children);

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);

export const hint = (text) => box("menura-hint", text);

export const facts = (pairs) =>
  box(
    "menura-facts",
    pairs.map(([value, meaning]) => box("", element("b", {}, value), element("span", {}, meaning))),
  );

// Buttons of which one is pressed at a time.
export function tabs(titles, choose) {
  const bar = box("menura-tabs");
  const press = (chosen) => {
    [...bar.children].forEach((tab, index) => (tab.ariaPressed = index === chosen));
  };
  bar.append(...titles.map((title, index) => button(title, () => (press(index), choose(index)))));
  press(0);
  return bar;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const whole = (number) => Math.round(number).toLocaleString("en");
