// Shows one image large, with zoom.

const MOST_ZOOM = 32, ZOOM_STEP = 1.5;
const BOX_SHARE_OF_STAGE = 0.7;

class Viewer {
  #stage = byId("stage");
  #zoom = 1;

  /** `onStep` gets -1 or 1 for the previous or next image. */
  constructor({onStep, onClose, onUnfold}) {
    Object.assign(this, {dialog: byId("viewer"), onUnfold});
    const actions = [
      ["previous-image", ["ArrowLeft"], () => onStep(-1)],
      ["next-image", ["ArrowRight"], () => onStep(1)],
      ["zoom-in", ["+", "="], () => this.#zoomBy(ZOOM_STEP)],
      ["zoom-out", ["-"], () => this.#zoomBy(1 / ZOOM_STEP)],
      ["zoom-fit", ["0"], () => this.#zoomBy(0)],
      ["close", [], onClose],
    ];
    for (const [id, , action] of actions) byId(id).onclick = action;
    // This listens on the document, since focus is lost when its element is drawn anew.
    document.addEventListener("keydown", event => {
      const action = actions.find(([, keys]) => keys.includes(event.key))?.[2];
      if (!action || !this.dialog.open || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    });
    this.dialog.onclose = () => this.view && !this.dialog.open && onClose();
    this.#listenToPointer();
  }

  /** Shows the image at `place` among `count`, fitted to the window. */
  open(chosen, place, count) {
    const side = byId("viewer-side"), {previews} = chosen.image;
    this.#stage.replaceChildren();
    side.replaceChildren();
    add(side, "p", "tally", tallyOf(chosen));
    this.view = new RegionView(chosen, this.#stage, side, {
      source: previews.at(-1),
      onChoose: region => this.zoomTo(region),
      onUnfold: () => this.onUnfold(chosen),
    });
    this.view.figure.style.backgroundImage = `url("${previews[0]}")`;  // It loads sooner.
    byId("viewer-title").textContent = titleOf(chosen.image);
    byId("place").textContent = `${place + 1} / ${count}`;
    byId("previous-image").disabled = place === 0;
    byId("next-image").disabled = place === count - 1;
    if (!this.dialog.open) this.dialog.showModal();
    this.#zoomBy(0);
  }

  /** Hides the large view. */
  close() {
    this.view = null;
    this.dialog.close();
  }

  /** Fills most of the stage with a region's box, and lights it. */
  zoomTo(region) {
    this.view.light(region);
    if (!region.outline) return;
    const stage = this.#stage.getBoundingClientRect(), box = region.outline.getBoundingClientRect();
    this.#zoomBy(BOX_SHARE_OF_STAGE * Math.min(stage.width / box.width, stage.height / box.height));
    region.outline.scrollIntoView({block: "center", inline: "center"});
  }

  /** Zooms about a point of the window, by default the stage's centre. */
  #zoomBy(factor, point) {
    const stage = this.#stage.getBoundingClientRect(), before = this.view.figure.getBoundingClientRect();
    const {x, y} = point ?? {x: stage.x + stage.width / 2, y: stage.y + stage.height / 2};
    this.#zoom = clamp(this.#zoom * factor, 1, MOST_ZOOM);
    this.#stage.style.setProperty("--zoom", this.#zoom);
    const after = this.view.figure.getBoundingClientRect();
    this.#stage.scrollBy(after.x + (x - before.x) / before.width * after.width - x,
                         after.y + (y - before.y) / before.height * after.height - y);
  }

  #listenToPointer() {
    this.#stage.addEventListener("wheel", event => {
      event.preventDefault();
      this.#zoomBy(ZOOM_STEP ** (-clamp(event.deltaY, -100, 100) / 100), event);
    }, {passive: false});
    this.#stage.ondblclick = event => this.#zoomBy(ZOOM_STEP ** 2, event);
    this.#stage.onclick = event => this.view.light(this.view.regionAt(event));
    this.#stage.onpointermove = event => {  // A finger scrolls and pinches by itself.
      if (event.pointerType === "mouse" && event.buttons) this.#stage.scrollBy(-event.movementX, -event.movementY);
    };
  }
}
