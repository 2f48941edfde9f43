// Describes a photograph that the user brings, and the boxes that they draw on it.

const LEAST_DRAG = 6;  // A shorter one, in the window's pixels, is a click.
const describing = new Activity(byId("photograph-status"));
const boxForm = byId("box"), boxFields = ["x", "y", "width", "height"].map(name => boxForm.elements[name]);
let shown;  // This is {file, picture, description, view, outline, unfolded}.

function describeFile(file) {
  if (!file) return;
  shown = null;
  boxForm.hidden = true;
  [byId("picture"), byId("regions")].forEach(clear);
  byId("photograph-title").textContent = file.name;
  byId("photograph-title").scrollIntoView({block: "nearest"});
  describing.run("Describing…", async signal => {
    const [picture, description] = await Promise.all([
      call("preview", {}, {body: file, signal}).then(pictureOf),
      call("describe", {}, {body: file, signal}).then(reply => reply.json()),
    ]);
    const view = new RegionView(chosenOf(file.name, picture, description), byId("picture"), byId("regions"), {
      source: picture.source,
      onChoose: region => setBox(region.box),
      onUnfold() {
        shown.unfolded = !shown.unfolded;
        drawRegions();
      },
    });
    byId("picture").prepend(...byId("regions").querySelectorAll(".sentence, .keywords"));
    shown = {file, picture, description, view, outline: add(view.figure, "div", "box drawn"), unfolded: false};
    listenForDrags(view.figure);
    drawRegions();
    setBox([0, 0, picture.width, picture.height]);
    shown.outline.hidden = true;
    boxForm.hidden = false;
  });
}

function drawRegions() {
  shown.view.chosen = chosenOf(shown.file.name, shown.picture, shown.description);
  shown.view.draw({unfolded: shown.unfolded, foldable: true});
}

const typedBox = () => boxFields.map(field => Number(field.value));

/** Puts a box into the form, and outlines it. */
function setBox(box) {
  boxFields.forEach((field, place) => { field.value = Math.max(Math.round(box[place]), field.min); });
  outlineBox();
}

function outlineBox() {
  for (const [side, share] of Object.entries(sharesOf(typedBox(), shown.picture))) shown.outline.style[side] = `${100 * share}%`;
  shown.outline.hidden = false;
}

/** Captions the form's box, and lists it first. */
function captionBox() {
  describing.run("Captioning the box…", async signal => {
    const [x, y] = typedBox(), {width, height} = shown.picture;
    if (x >= width || y >= height) throw new Error(`The box lies outside the photograph, which is ${width} × ${height}.`);
    const reply = await call("describe", {boxes: JSON.stringify([typedBox()])}, {body: shown.file, signal});
    const [region] = (await reply.json()).regions;
    shown.description.regions.unshift(region);
    drawRegions();
    shown.view.light(shown.view.regions[0]);
    return `Your box: ${region.caption}`;
  });
}

function listenForDrags(figure) {
  let start, isDrag;
  const inPixels = ({clientX, clientY}) => {
    const {x, y, width, height} = figure.getBoundingClientRect();
    return [clamp((clientX - x) / width, 0, 1) * shown.picture.width, clamp((clientY - y) / height, 0, 1) * shown.picture.height];
  };
  figure.addEventListener("pointerdown", event => {
    start = event.isPrimary && event.button === 0 ? event : null;
    isDrag = false;
    if (start) figure.setPointerCapture(event.pointerId);
  });
  figure.addEventListener("pointermove", event => {
    if (!start) return;
    isDrag ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) >= LEAST_DRAG;
    const [[x1, y1], [x2, y2]] = [start, event].map(inPixels);
    if (isDrag) setBox([Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)]);
  });
  figure.addEventListener("pointerup", () => {
    const region = start && shown.view.regionAt(start);
    if (start && isDrag) captionBox();
    else if (region) {
      shown.view.light(region);
      setBox(region.box);
    }
    start = null;
  });
  figure.addEventListener("pointercancel", () => { start = null; });
}

boxForm.oninput = outlineBox;
boxForm.onsubmit = event => {
  event.preventDefault();
  captionBox();
};
byId("like-box").onclick = () => boxForm.reportValidity() && searchLikeUpload(shown.file, typedBox());
byId("file").onchange = ({target}) => {
  describeFile(target.files[0]);
  target.value = "";  // The same file can then be chosen again.
};
document.onpaste = event => describeFile(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = event => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") describeFile(event.dataTransfer.files[0]);
};
