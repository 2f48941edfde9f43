// Keeps the state in the URL, and shows it in the controls, the cards and the large view.

const PAGE_SIZE = 24;
const OPEN_NOTICE_LINES = 5;
// Each is a string, and empty by default. Pages and images are numbered from 1.
const STATE_KEYS = ["words", "file", "score", "show", "order", "all", "page", "unfolded", "image"];
const STEPS = scoreSteps();
const controls = byId("controls"), main = document.querySelector("main");
let state, selection, cards = [];

const viewer = new Viewer({
  onStep(step) {
    const next = selection.images[placeOf(state.image) + step];
    if (next) change({image: `${next.index + 1}`});
  },
  onClose() {
    const {index} = viewer.view.chosen;
    change({image: "", page: pageText(Math.floor(placeOf(state.image) / PAGE_SIZE))}, {remember: true});
    cards.find(card => card.chosen.index === index).enlarge.focus();
  },
  onUnfold: toggleUnfolded,
});

const pageText = page => page ? `${page + 1}` : "";
const placeOf = number => selection.images.findIndex(chosen => `${chosen.index + 1}` === number);
const pageCount = () => Math.max(Math.ceil(selection.images.length / PAGE_SIZE), 1);
const currentPage = () => clamp(parseInt(state.page) || 1, 1, pageCount()) - 1;
const unfoldedNumbers = () => new Set(state.unfolded.split(".").filter(Boolean));

/** Shows the state that the URL holds. */
function restore() {
  const saved = new URLSearchParams(location.hash.slice(1));
  const next = Object.fromEntries(STATE_KEYS.map(key => [key, saved.get(key) ?? ""]));
  for (const key of ["words", "file", "show", "order"]) {
    const control = controls.elements[key];
    control.value = next[key];
    if (control.value !== next[key]) control.value = next[key] = "";  // It is none of the options.
  }
  if (!(Number(next.score) > 0)) next.score = "";
  controls.elements.all.checked = Boolean(next.all);
  byId("score").value = STEPS.findLastIndex(step => step <= Number(next.score));
  show(next);
}

/** Changes the state. With `remember`, the browser's Back button undoes the change. */
function change(changes, {remember = false} = {}) {
  show({...state, ...changes});
  const hash = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  history[remember ? "pushState" : "replaceState"](null, "", `#${hash}`);
}

/** Draws the parts of the page that differ between the state shown and the next. */
function show(next) {
  const before = state, differs = (...keys) => keys.some(key => before?.[key] !== next[key]);
  const filtered = differs("words", "file", "score", "show", "order");
  state = next;
  if (filtered) selection = select(state);
  if (filtered || differs("page")) showCards();
  if (filtered || differs("image")) {
    const place = placeOf(state.image);
    if (place < 0) viewer.close();
    else viewer.open(selection.images[place], place, selection.images.length);
  }
  for (const view of viewer.view ? [...cards, viewer.view] : cards) {
    if (view.regions && !differs("all", "unfolded")) continue;
    const unfolded = Boolean(state.all) || unfoldedNumbers().has(`${view.chosen.index + 1}`);
    view.draw({unfolded, foldable: !state.all});
  }
}

function showCards() {
  const page = currentPage(), {images, regions, found, missed} = selection;
  main.replaceChildren();
  cards = images.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(addCard);
  if (!images.length) add(main, "p", "", state.words ? "Nothing fits. Only whole words match." : "Nothing fits.");
  byId("count").textContent = `${counted(regions, "region")} in ${counted(images.length, "image")}.`;
  const share = found + missed ? ` (${(100 * found / (found + missed)).toFixed(1)}% found)` : "";
  byId("total").textContent = `In all: ${withCommas(found)} found, ${withCommas(missed)} missed${share}.`;
  byId("least").textContent = Number(state.score);
  byId("page").textContent = `Page ${page + 1} of ${pageCount()}`;
  for (const button of document.querySelectorAll("[data-turn]")) {
    const target = page + Number(button.dataset.turn);
    button.disabled = target < 0 || target >= pageCount();
    button.parentElement.hidden = pageCount() === 1;
    button.onclick = () => {
      change({page: pageText(target)}, {remember: true});
      scrollTo(0, 0);
      if (button.disabled || button.closest("footer")) cards[0].enlarge.focus({preventScroll: true});
    };
  }
}

function addCard(chosen) {
  const article = add(main, "article");
  const open = () => change({image: `${chosen.index + 1}`}, {remember: true});
  const enlarge = add(add(article, "h2"), "button", "", titleOf(chosen.image));
  Object.assign(enlarge, {title: "Enlarge", onclick: open});
  add(article, "p", "tally", tallyOf(chosen));
  let pointerType;
  article.onpointerdown = event => { pointerType = event.pointerType; };
  const card = new RegionView(chosen, article, article, {
    source: chosen.image.previews[0],
    onUnfold: () => toggleUnfolded(chosen),
    onChoose(region, event) {
      if (event.type === "click" && pointerType === "touch") return;  // A tap only lights it.
      open();
      const same = viewer.view.regions[card.regions.indexOf(region)];
      same.item.focus();
      viewer.zoomTo(same);
    },
  });
  // A finger cannot hover, so its first tap on a box lights it, and its second enlarges.
  card.figure.onclick = event => {
    const region = card.regionAt(event);
    if (region && region !== card.lit) card.light(region);
    else open();
  };
  return Object.assign(card, {enlarge});
}

function toggleUnfolded({index}) {
  const numbers = unfoldedNumbers();
  if (!numbers.delete(`${index + 1}`)) numbers.add(`${index + 1}`);
  change({unfolded: [...numbers].join(".")});
  document.activeElement.scrollIntoView({block: "nearest"});
}

function showNotices() {
  for (const [heading, lines] of Object.entries(DATA.notices)) {
    if (!lines.length) continue;
    const details = Object.assign(add(byId("notices"), "details"), {open: lines.length <= OPEN_NOTICE_LINES});
    add(details, "summary", "", `${heading} (${withCommas(lines.length)})`);
    add(details, "p", "", lines.join("\n"));
  }
}

controls.onsubmit = event => event.preventDefault();
controls.oninput = ({target}) => {
  if (target.id === "score") change({score: `${STEPS[target.value] || ""}`});
  else if (target.name === "all") change({all: target.checked ? "1" : "", unfolded: ""});
  else {
    change({[target.name]: target.value, page: ""});
    scrollTo(0, 0);
  }
};
document.body.classList.toggle("truth", HAS_TRUTH);
document.body.classList.toggle("boxes", DATA.images.some(image =>
  image.results.some(row => row[BOX]) || image.truth?.some(row => row[TRUE_BOX])));
byId("scoring").hidden = !STEPS.length;
byId("score").max = STEPS.length - 1;
new ResizeObserver(([{target}]) => {
  document.documentElement.style.setProperty("--header-height", `${target.offsetHeight}px`);
}).observe(document.querySelector("header"));
showNotices();
restore();
onpopstate = onpageshow = restore;
setTimeout(prepareSearch, 300);
