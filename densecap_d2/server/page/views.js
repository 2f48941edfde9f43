// Puts the server's replies into the form that the report's RegionView draws.

const textPlaces = new Map();

/** Returns a text's place in DATA.texts, or null for no text. */
function placeOfText(text) {
  if (text && !textPlaces.has(text)) textPlaces.set(text, DATA.texts.push(text) - 1);
  return textPlaces.get(text) ?? null;
}

/** Returns the picture of a /preview reply as {source, width, height}, with the original's size. */
async function pictureOf(reply) {
  const [width, height] = reply.headers.get("X-Image-Size").split("x").map(Number);
  return {source: URL.createObjectURL(await reply.blob()), width, height};
}

/** Returns a picture and a description with all its regions chosen. */
function chosenOf(name, {width, height}, {caption, keywords = [], regions}) {
  const image = {
    name, width, height, time: null, truth: null,
    sentence: placeOfText(caption),
    keywords: keywords.map(placeOfText),
    results: regions.map(region => [placeOfText(region.caption || "(no caption)"), region.score, region.bbox]),
    names: regions.map(region => placeOfText(region.name)),
  };
  return {image, results: [...regions.keys()], misses: []};
}

/** Empties an element, and frees the pictures that were in it. */
function clear(element) {
  for (const image of element.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  element.replaceChildren();
}
