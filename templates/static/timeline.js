"use strict";
// The charts of a timeline share a cursor and a zoom. Places are shares of its whole time.

const NARROWEST = 0.005, MOST_TICKS = 5, LEAST_DRAG_PIXELS = 8;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function showSeconds(seconds, step) {
  if (seconds < 60) return `${+seconds.toFixed(clamp(Math.ceil(-Math.log10(step)), 0, 3))} s`;
  const parts = [];
  let rest = +(Math.round(seconds / Math.min(step, 1)) * Math.min(step, 1)).toFixed(3);
  for (const [size, name] of [[86400, "d"], [3600, "h"], [60, "min"]]) {
    if (rest >= size) parts.push(`${Math.floor(rest / size)} ${name}`);
    rest %= size;
  }
  return [...parts, ...(rest && step < 60 ? [`${+rest.toFixed(3)} s`] : [])].join(" ");
}

// `seconds` count from 1970 by the cluster's clock, whatever the reader's zone.
function showClock(seconds, step, withDate) {
  const date = { month: "short", day: "numeric" }, second = step < 60 ? "2-digit" : undefined;
  const time = { hour: "2-digit", minute: "2-digit", second, hourCycle: "h23" };
  const parts = step >= 86400 ? date : { ...(withDate ? date : {}), ...time };
  return new Date(seconds * 1000).toLocaleString("en-US", { timeZone: "UTC", ...parts });
}

class Timeline {
  constructor(section) {
    Object.assign(this, { section, from: 0, width: 1, cursor: null });
    this.span = +section.dataset.span;
    this.first = +section.dataset.first || 0;
    this.steps = JSON.parse(section.dataset.steps);
    this.wholeTicks = new Map(all(".ticks", section).map((each) => [each, [...each.children]]));
    this.addTools();
    for (const plot of all(".plot", section)) this.listen(plot);
  }

  addTools() {
    const button = (text, ariaLabel, onclick) => make("button", { ariaLabel, onclick }, text);
    this.whenZoomed = [
      button("−", "Zoom out", () => this.zoomBy(2)),
      button("←", "Earlier", () => this.pan(-0.5)),
      button("→", "Later", () => this.pan(0.5)),
      button("Show all", "Show all", () => this.reset()),
    ];
    const hint = "Drag across a chart to zoom. On a chart, the arrow keys, + and − work too.";
    this.said = make("output", { className: "unseen" });
    this.section.querySelector("h2").after(make("div", { className: "tools" },
      button("+", "Zoom in", () => this.zoomBy(0.5)), ...this.whenZoomed,
      make("span", { className: "muted" }, hint), this.said));
    this.zoom(0, 1);
  }

  listen(plot) {
    const at = (event) => {
      const box = plot.getBoundingClientRect();
      return this.from + this.width * clamp((event.clientX - box.left) / box.width, 0, 1);
    };
    let drag = null;
    plot.tabIndex = 0;
    plot.onpointerdown = (event) => {
      if (event.button) return;
      drag = { start: at(event), x: event.clientX };
      plot.setPointerCapture(event.pointerId);
      plot.onpointermove(event);
    };
    plot.onpointermove = (event) => {
      if (drag && Math.abs(event.clientX - drag.x) > LEAST_DRAG_PIXELS) {
        drag.ends = [drag.start, at(event)].sort((a, b) => a - b);
        this.mark(drag.ends);
      }
      const box = plot.getBoundingClientRect();
      const lines = this.point(at(event), plot, (event.clientY - box.top) / box.height);
      showTip([...lines, noteOf(event.target)].filter(Boolean).join("\n"), event);
      event.stopPropagation();
    };
    plot.onpointerup = plot.onpointercancel = (event) => {
      if (drag?.ends) this.mark(null);
      if (drag?.ends && event.type === "pointerup") this.zoom(drag.ends[0], drag.ends[1] - drag.ends[0]);
      drag = null;
    };
    plot.onpointerleave = (event) => event.pointerType === "touch" || this.point(null);
    plot.onblur = () => this.point(null);
    plot.ondblclick = () => this.reset();
    plot.onkeydown = (event) => this.press(event, plot);
  }

  press(event, plot) {
    const move = (way) => {
      const place = clamp((this.cursor ?? this.from) + way * this.width / (event.shiftKey ? 10 : 100), 0, 1);
      if (place < this.from || place > this.from + this.width) this.pan(way / 2);
      const box = plot.getBoundingClientRect(), lines = this.point(place, plot, this.row ?? 0);
      const clientX = box.left + box.width * (place - this.from) / this.width;
      showTip(lines.join("\n"), { clientX, clientY: box.top });
      this.said.value = [...lines, ...all("[data-values]", plot.closest("figure")).map((key) => key.textContent)].join(", ");
    };
    const image = plot.querySelector("img");
    const climb = (way) => {
      this.row = clamp((this.row ?? 0) + way / image.naturalHeight, 0.001, 0.999);
      move(0);
    };
    const action = {
      ArrowLeft: () => move(-1), ArrowRight: () => move(1),
      ArrowUp: image && (() => climb(-1)), ArrowDown: image && (() => climb(1)),
      "+": () => this.zoomBy(0.5), "=": () => this.zoomBy(0.5), "-": () => this.zoomBy(2),
      0: () => this.reset(), Escape: () => this.reset(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  // Moves the cursor, fills in every legend, and returns what there is to say of that place.
  point(place, plot, down) {
    this.cursor = place;
    this.section.classList.toggle("pointing", place !== null);
    this.section.style.setProperty("--cursor", place ?? 0);
    for (const key of all("[data-values]", this.section)) {
      key.values ??= key.dataset.values.split("|");
      const value = key.values[Math.floor(Math.min(place, 0.99999) / key.dataset.step)];
      const unit = key.closest("figure").dataset.unit;
      const text = value ? `${value}${unit.startsWith("%") ? "%" : ` ${unit}`}` : "–";
      key.lastElementChild.textContent = place === null ? "" : text.trim();
    }
    if (place === null) return showTip("");
    const running = all("[data-name]", this.section).filter(({ style }) => {
      const start = parseFloat(style.left);
      return start <= 100 * place && 100 * place <= start + parseFloat(style.width);
    });
    const step = this.stepFor(this.width / 50), exact = place * this.span + this.first;
    const time = this.label(Math.round(exact / step) * step, step, true);
    const names = [...new Set(running.map((bar) => bar.dataset.name))].join(", ");
    return [time, names, this.cell(plot.querySelector("img"), place, down)].filter(Boolean);
  }

  // A heat map's green is 20 and twice the percentage.
  cell(image, across, down) {
    if (!image?.naturalWidth) return "";
    const { naturalWidth: width, naturalHeight: height } = image;
    if (!image.pixels) {
      const canvas = make("canvas", { width, height }).getContext("2d");
      canvas.drawImage(image, 0, 0);
      image.pixels = canvas.getImageData(0, 0, width, height).data;
      image.names = JSON.parse(image.dataset.names);
    }
    const [x, y] = [[across, width], [down, height]].map(([at, size]) => clamp(Math.floor(at * size), 0, size - 1));
    const [, green, , alpha] = image.pixels.subarray(4 * (y * width + x));
    return `${image.names[y]}: ${alpha ? `${Math.round((green - 20) / 2)}% busy` : "not measured"}`;
  }

  mark(ends) {
    this.section.classList.toggle("marking", !!ends);
    ["--start", "--end"].forEach((name, end) => this.section.style.setProperty(name, ends?.[end] ?? 0));
  }

  // From when to when, in seconds.
  show(fromSeconds, toSeconds) {
    const start = fromSeconds / this.span, end = toSeconds / this.span, room = (end - start) / 6;
    this.zoom(start - room, end - start + 2 * room);
    this.mark([start, end]);
  }

  reset() {
    this.mark(null);
    this.zoom(0, 1);
  }

  pan(widths) {
    this.zoom(this.from + widths * this.width, this.width);
  }

  zoomBy(factor) {
    const middle = this.cursor ?? this.from + this.width / 2;
    this.zoom(middle - (middle - this.from) * factor, this.width * factor);
  }

  zoom(from, width) {
    this.width = clamp(width, NARROWEST, 1);
    this.from = clamp(from, 0, 1 - this.width);
    this.section.style.setProperty("--from", this.from);
    this.section.style.setProperty("--width", this.width);
    for (const button of this.whenZoomed) button.disabled = this.width === 1;
    for (const [row, whole] of this.wholeTicks) row.replaceChildren(...(this.width < 1 ? this.ticks() : whole));
  }

  ticks() {
    const step = this.stepFor(this.width), start = this.from * this.span + this.first, ticks = [];
    const length = this.width * this.span;
    for (let count = Math.ceil(start / step); count * step <= start + length; count++) {
      const style = `--at:${100 * (count * step - start) / length}%`;
      ticks.push(make("span", { style }, this.label(count * step, step, !ticks.length)));
    }
    return ticks;
  }

  stepFor(width) {
    return this.steps.find((step) => width * this.span / step <= MOST_TICKS) ?? this.steps.at(-1);
  }

  label(seconds, step, withDate) {
    return this.first ? showClock(seconds, step, withDate) : showSeconds(seconds, step);
  }
}
