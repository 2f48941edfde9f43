// Decides which images and regions a state shows. It touches no element but the data's.

const DATA = JSON.parse(document.getElementById("data").textContent);
// These are the places in a result's row, and in a true region's row.
const TEXT = 0, SCORE = 1, BOX = 2, VERDICT = 3, REGION = 4, IOU = 5, METEOR = 6;
const PHRASES = 0, TRUE_BOX = 1;
const HIT = DATA.verdicts.indexOf("hit");
const HAS_TRUTH = DATA.images.some(image => image.truth);
const SLIDER_STEPS = 50;
const FEW = {results: 8, resultsBesideMisses: 6, misses: 4};
const REPEAT_IOU = 0.7;

// Scripts that put no space between words are searched character by character.
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{S}]/gu;
const folded = text => text.normalize("NFKC").toLowerCase();

/** Returns the text's words with a space around each, so that `includes` finds whole words. */
function spaced(text) {
  return ` ${folded(text).replace(UNSPACED, " $& ")} `.replace(/[\s\p{P}]+/gu, " ");
}

let spacedTexts, foldedNames;

/** Makes the texts and names ready to be searched, once. */
function prepareSearch() {
  spacedTexts ??= DATA.texts.map(spaced);
  foldedNames ??= DATA.images.map(image => folded(image.name));
}

/** Returns the slider's scores. Each step drops a like share of the regions, and the last all. */
function scoreSteps() {
  const scores = [];
  for (const image of DATA.images) {
    for (const row of image.results) if (row[SCORE] !== null) scores.push(row[SCORE]);
  }
  if (!scores.length) return [];
  const sorted = Float64Array.from(scores).sort();
  const at = (_, step) => sorted[Math.floor(step / SLIDER_STEPS * sorted.length)];
  const steps = Array.from({length: SLIDER_STEPS}, at).filter(score => score > sorted[0]);
  return [...new Set([0, ...steps, 1])];
}

/** Returns the images that the state's filters leave, in its order, with counts over all images. */
function select(state) {
  if (state.words || state.file) prepareSearch();
  const terms = state.words.split(/\s+/).map(spaced).filter(term => term !== " ");
  const matches = terms.length ? spacedTexts.map(text => terms.every(t => text.includes(t))) : null;
  const file = folded(state.file.trim());
  const filter = {least: Number(state.score), kind: state.show, verdict: DATA.verdicts.indexOf(state.show), matches};
  const selection = {images: [], regions: 0, found: 0, missed: 0};
  DATA.images.forEach((image, index) => {
    const chosen = selectRegions(image, index, filter);
    const regions = chosen.results.length + chosen.misses.length;
    selection.found += chosen.found;
    selection.missed += chosen.missed;
    if (file && !foldedNames[index].includes(file)) return;
    const isDescribed = matches && [image.sentence, ...image.keywords].some(text => matches[text]);
    if (!regions && (state.show || (matches && !isDescribed))) return;
    selection.images.push(chosen);
    selection.regions += regions;
  });
  if (state.order === "worst") {
    selection.images.sort((a, b) =>
      !a.image.truth - !b.image.truth || b.missed - a.missed || a.found - b.found || a.meteor - b.meteor);
  }
  return selection;
}

/** Returns the indices of one image's results and missed regions that pass, and its counts. */
function selectRegions(image, index, {least, kind, verdict, matches}) {
  // This runs over every region at each keystroke, so its loops are plain ones.
  const chosen = {image, index, results: [], misses: [], found: 0, missed: 0, meteor: 0};
  const truth = image.truth ?? [], isFound = [];
  const trueMatches = matches && truth.map(row => row[PHRASES].some(text => matches[text]));
  for (let place = 0; place < image.results.length; place++) {
    const row = image.results[place], hasRegion = row.length > REGION;
    if (least && row[SCORE] !== null && row[SCORE] < least) continue;
    if (hasRegion) {
      isFound[row[REGION]] ||= row[VERDICT] === HIT;
      chosen.meteor += row[METEOR] ?? 0;
    }
    if (kind && row[VERDICT] !== verdict) continue;
    const fits = !matches || matches[row[TEXT]] || matches[image.names[place]];
    if (fits || (hasRegion && trueMatches[row[REGION]])) chosen.results.push(place);
  }
  for (let region = 0; region < truth.length; region++) {
    if (isFound[region]) continue;
    chosen.missed++;
    // A whole image's true captions stand under its caption, so they are listed only on request.
    const listed = kind ? kind === "missed" : truth[region][TRUE_BOX] !== null;
    if (listed && (!matches || trueMatches[region])) chosen.misses.push(region);
  }
  chosen.found = truth.length - chosen.missed;
  return chosen;
}

/** Returns a readable few of the chosen regions: hits before the rest, and no near repeats. */
function readableFew({image, results, misses}) {
  const isHit = place => image.results[place][VERDICT] === HIT;
  const most = misses.length ? FEW.resultsBesideMisses : FEW.results;
  const kept = results.filter(isHit).slice(0, most);
  for (const place of results) {
    if (kept.length === most) break;
    const repeats = other => !DATA.given && isNearRepeat(image.results[place], image.results[other]);
    if (!isHit(place) && !kept.some(repeats)) kept.push(place);
  }
  const room = Math.max(FEW.misses, FEW.results - kept.length);
  return {results: kept.sort((a, b) => a - b), misses: misses.slice(0, room)};
}

/** Returns whether two results have nearly one box, or say the same of much the same place. */
function isNearRepeat(one, other) {
  const [a, b] = [one[BOX], other[BOX]];
  const overlap = axis =>
    Math.max(0, Math.min(a[axis] + a[axis + 2], b[axis] + b[axis + 2]) - Math.max(a[axis], b[axis]));
  const shared = overlap(0) * overlap(1), areas = [a[2] * a[3], b[2] * b[3]];
  if (shared > REPEAT_IOU * (areas[0] + areas[1] - shared)) return true;
  const [shorter, longer] = [one, other].map(row => spaced(DATA.texts[row[TEXT]]))
    .sort((x, y) => x.length - y.length);
  const saysNoMore = shorter.trim().split(" ").every(word => longer.includes(` ${word} `));
  return saysNoMore && shared > Math.min(...areas) / 2;
}
