// Draws one image's boxes and its list from the same regions, so that the two always agree.

const PALETTE = ["#ff6363", "#50c8ff", "#ffd732", "#64e16e", "#eb82ff",
                 "#ffa03c", "#46ebd2", "#ffafcd", "#afa5ff", "#cdeb5a"];
const MARKS = {hit: "✓", wrong_caption: "≠", wrong_box: "✗", second_guess: "↻", missed: "○"};
const TAG = {width: 30, height: 20, figureWidth: 380};  // Tags avoid each other at these pixel sizes.

const byId = id => document.getElementById(id);
const withCommas = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

/** Appends an element. Users' text enters the page only as `textContent`, never as markup. */
function add(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {className, textContent}));
}

/** Returns an image's name, with the time of a frame. */
function titleOf({name, time}) {
  return time === null ? name : `${name} at ${Number(time.toFixed(2))} s`;
}

/** Returns an image's counts as a line, or nothing in a report with no truth. */
function tallyOf({image, found, missed}) {
  if (image.truth) return `${found} found, ${missed} missed`;
  return HAS_TRUTH ? "Not in the truth" : "";
}

/** Appends an image's sentence and keywords, where it has them. */
function addDescription(parent, {sentence, keywords}) {
  if (sentence !== null) add(parent, "p", "sentence", DATA.texts[sentence]).dir = "auto";
  if (keywords.length) add(parent, "p", "keywords", `Keywords: ${keywords.map(text => DATA.texts[text]).join(", ")}`);
}

/** Returns what is shown of each region, with the misses first. */
function describe(image, {results, misses}) {
  const phrases = region => image.truth[region][PHRASES].map(text => DATA.texts[text]).join(" / ");
  const measure = (name, value) => value === null ? [] : [`${name}\u00a0${value.toFixed(2)}`];
  return [
    ...misses.map(region => ({
      label: `T${region + 1}`, kind: "missed", caption: phrases(region), score: null,
      box: image.truth[region][TRUE_BOX],
    })),
    ...results.map(place => {
      const row = image.results[place];
      const truth = row[REGION] === undefined ? [] : [`true: ${phrases(row[REGION])}`];
      return {
        label: `${place + 1}`, kind: DATA.verdicts[row[VERDICT]] ?? (HAS_TRUTH ? "unjudged" : ""),
        caption: DATA.texts[row[TEXT]], name: DATA.texts[image.names[place]], score: row[SCORE], box: row[BOX],
        note: truth.length && [...truth, ...measure("IoU", row[IOU]), ...measure("METEOR", row[METEOR])].join(" · "),
      };
    }),
  ];
}

/** Returns a box as shares of the image's sides, cut to the image so that it can be seen. */
function sharesOf([x, y, width, height], image) {
  const [left, right] = [x, x + width].map(value => clamp(value / image.width, 0, 1));
  const [top, bottom] = [y, y + height].map(value => clamp(value / image.height, 0, 1));
  return {left, top, width: Math.max(right - left, 0), height: Math.max(bottom - top, 0)};
}

/** Puts a tag at the first corner of its box where it lies in the image and covers no other. */
function placeTag(tag, shares, image, taken) {
  const width = TAG.width / TAG.figureWidth;
  const height = TAG.height / TAG.figureWidth * image.width / image.height;
  const right = shares.left + shares.width, bottom = shares.top + shares.height;
  const xs = [[shares.left, {left: 0}], [right - width, {right: 0}]];
  const within = [[shares.top, {top: 0}], [bottom - height, {bottom: 0}]];
  const without = [[shares.top - height, {bottom: "calc(100% + 4px)"}], [bottom, {top: "calc(100% + 4px)"}]];
  const wouldHideBox = shares.width < 2 * width && shares.height < 2 * height;
  const ys = wouldHideBox ? [...without, ...within] : [...within, ...without];
  const corners = ys.flatMap(([y, vertical]) => xs.map(([x, level]) => ({x, y, style: {...level, ...vertical}})));
  const inImage = corners.filter(({x, y}) => Math.min(x, y) >= 0 && Math.max(x + width, y + height) < 1.001);
  const isFree = ({x, y}) => taken.every(other => Math.abs(x - other.x) >= width || Math.abs(y - other.y) >= height);
  taken.push(inImage.find(isFree) ?? inImage[0] ?? {x: shares.left, y: shares.top, style: {left: 0, top: 0}});
  Object.assign(tag.style, taken.at(-1).style);
}

/** Shows an image in `figureParent`, and its list and the button for the rest in `listParent`. */
class RegionView {
  /** `onChoose` gets the region whose caption is clicked, and `onUnfold` a press of the button. */
  constructor(chosen, figureParent, listParent, {source, onChoose, onUnfold}) {
    Object.assign(this, {chosen, onChoose});
    this.figure = add(figureParent, "figure");
    this.figure.style.setProperty("--ratio", chosen.image.width / chosen.image.height);
    const alt = DATA.texts[chosen.image.sentence] ?? chosen.image.name;
    Object.assign(add(this.figure, "img"), {loading: "lazy", draggable: false, alt, src: source});
    addDescription(listParent, chosen.image);
    this.list = add(listParent, "ol");
    this.more = Object.assign(add(listParent, "button", "more"), {onclick: onUnfold});
    this.list.onkeydown = event => this.#moveFocus(event);
    this.figure.onpointermove = event => event.pointerType === "mouse" && this.light(this.regionAt(event));
    this.figure.onpointerleave = this.list.onpointerleave =
      event => event.pointerType === "mouse" && this.light(null);
  }

  /** Draws all the chosen regions if `unfolded`, or else a readable few. */
  draw({unfolded, foldable}) {
    const {chosen} = this, few = readableFew(chosen), taken = [];
    const [fewCount, allCount] = [few, chosen].map(part => part.results.length + part.misses.length);
    this.more.hidden = !foldable || fewCount === allCount;
    this.more.textContent = unfolded ? "Show fewer" : `Show all ${allCount}`;
    this.list.replaceChildren();
    this.lit = null;
    this.regions?.forEach(region => region.outline?.remove());
    this.regions = describe(chosen.image, unfolded ? chosen : few);
    this.regions.forEach((region, place) => this.#addRegion(region, place, taken));
    // A small box lies over a large one, so that both can be pointed at.
    const area = ({shares}) => shares.width * shares.height;
    const outlined = this.regions.filter(region => region.outline).sort((a, b) => area(b) - area(a));
    this.figure.append(...outlined.map(region => region.outline));
  }

  /** Returns the region whose box an event is on, if there is one. */
  regionAt(event) {
    return this.regions.find(region => region.outline?.contains(event.target));
  }

  /** Lights one region's box and caption, or none, and scrolls the list alone to the caption. */
  light(lit) {
    this.lit = lit;
    this.figure.dataset.caption = lit?.caption ?? "";
    for (const region of this.regions) {
      for (const part of [region.item, region.outline]) part?.classList.toggle("lit", region === lit);
    }
    if (!lit || this.list.matches(":hover")) return;
    const {offsetTop, offsetHeight} = lit.item, {scrollTop, clientHeight} = this.list;
    this.list.scrollTop = clamp(scrollTop, offsetTop + offsetHeight - clientHeight, offsetTop);
  }

  #addRegion(region, place, taken) {
    const item = region.item = add(this.list, "li", region.kind);
    const label = (MARKS[region.kind] ?? "") + (region.box ? region.label : "");
    if (label) add(item, "span", "tag", label).title = region.kind.replace("_", " ");
    const text = add(item, "span", "text");
    add(text, "span", "caption", region.caption).dir = "auto";
    if (region.note) add(text, "small", "", region.note);
    if (region.name) add(item, "span", "name", region.name);
    if (region.score !== null) add(item, "span", "score", region.score.toPrecision(3));
    Object.assign(item, {
      tabIndex: place ? -1 : 0,
      onpointerenter: () => this.light(region),
      onblur: () => this.lit === region && this.light(null),
      onclick: event => this.onChoose(region, event),
      onfocus: () => {
        this.regions.forEach(other => { other.item.tabIndex = other === region ? 0 : -1; });
        this.light(region);
      },
    });
    if (region.box) {
      region.shares = sharesOf(region.box, this.chosen.image);
      region.outline = add(this.figure, "div", `box ${region.kind}`);
      for (const [side, share] of Object.entries(region.shares)) region.outline.style[side] = `${100 * share}%`;
      placeTag(add(region.outline, "span", "tag", label), region.shares, this.chosen.image, taken);
    }
    const colour = PALETTE[place % PALETTE.length];
    if (!region.kind) [item, region.outline].forEach(part => part?.style.setProperty("--colour", colour));
  }

  #moveFocus(event) {
    const place = this.regions.findIndex(region => region.item === event.target);
    const target = {ArrowUp: place - 1, ArrowDown: place + 1, Home: 0, End: this.regions.length - 1}[event.key];
    if (event.key === "Enter") this.onChoose(this.regions[place], event);
    else if (target !== undefined) this.regions[target]?.item.focus();
    else return;
    event.preventDefault();
  }
}
