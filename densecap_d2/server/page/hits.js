// Searches the album, and shows the hits. The address holds the search, so Back returns to the last.

const HITS_SHOWN = 12;
const searching = new Activity(byId("hits-status"));
const baseName = path => path.split("/").at(-1);

/** Shows a search's hits as cards. With `focus`, the focus moves to them. */
function showHits(title, path, parameters, {body, focus = false} = {}) {
  byId("found").hidden = false;
  byId("hits-title").textContent = title;
  if (focus) byId("hits-title").focus({preventScroll: true});
  clear(byId("hits"));
  const {top} = byId("found").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("found").scrollIntoView();
  searching.run("Searching…", async signal => {
    const reply = await call(path, {...parameters, top_k: HITS_SHOWN}, {body, signal});
    const hits = await reply.json(), left = Number(reply.headers.get("X-Photographs-Left"));
    // The server makes one preview at a time, so asking for all at once would only fill its queue.
    for (const hit of hits) {
      signal.throwIfAborted();
      await fillCard(add(byId("hits"), "article"), hit, signal);
    }
    const found = hits.length ? `${counted(hits.length, "region")}, the best first. Choose one for more like it.` : "Nothing fits.";
    return left ? `${found} ${counted(left, "photograph")} had not been indexed yet.` : found;
  });
}

async function fillCard(article, hit, signal) {
  const name = baseName(hit.file_name);
  add(article, "h3", "", name).title = hit.file_name;
  try {
    const picture = await pictureOf(await call("preview", {id: hit.id}, {signal}));
    const onChoose = () => goTo({id: hit.id, box: JSON.stringify(hit.bbox)});
    const view = new RegionView(chosenOf(name, picture, {regions: [hit]}), article, article, {source: picture.source, onChoose});
    view.draw({unfolded: true, foldable: false});
    view.figure.onclick = onChoose;
  } catch (error) {
    add(article, "p", "problem", error.message);
  }
}

function searchLikeUpload(file, box) {
  history.pushState(null, "", "#");  // An address cannot hold the file.
  showHits(`Like your box in ${file.name}`, "similar", {box: JSON.stringify(box)}, {body: file, focus: true});
}

function goTo(search) {
  const address = `#${new URLSearchParams(search)}`;
  if (address !== location.hash) history.pushState(null, "", address);
  searchForAddress();
}

function searchForAddress() {
  const {q, id, box} = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  byId("search").elements.q.value = q ?? "";
  if (q) showHits(`“${q}”`, "search", {q});
  else if (id && box) showHits("More like the chosen region", "similar", {id, box}, {focus: true});
  else byId("found").hidden = true;
}

byId("search").onsubmit = event => {
  event.preventDefault();
  goTo({q: event.target.elements.q.value});
};
byId("refresh").onclick = () => call("refresh", {}, {method: "POST"}).then(checkServer, error => {
  byId("found").hidden = false;
  searching.run("", () => Promise.reject(error));
});
new ResizeObserver(([{target}]) => {
  document.documentElement.style.setProperty("--header-height", `${target.offsetHeight}px`);
}).observe(document.querySelector("header"));
onpopstate = searchForAddress;
searchForAddress();
