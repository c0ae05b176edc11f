// The value is the uploads' paths, as JSON. File names never pass through the template, which is code.
const box = element.querySelector(".drop");
const input = box.querySelector("input");
const thumbnails = box.querySelector(".thumbnails");
const refusals = box.querySelector("[role=alert]");
let arrivals = Promise.resolve();

const paths = () => [...thumbnails.children].map((figure) => figure.dataset.path);
const nameOf = (path) => path.split(/[\\/]/).pop();

function commit() {
  props.value = JSON.stringify(paths());
}

// A command names its examples, so no two may share a name.
function freeName(wanted) {
  const taken = input.multiple ? paths().map(nameOf) : [];
  let name = wanted;
  for (let copy = 2; taken.includes(name); copy++) name = `${copy}-${wanted}`;
  return name;
}

async function figureOf(path) {
  const figure = box.querySelector("template").content.firstChild.cloneNode(true);
  const [image, caption, remove] = figure.children;
  const source = await server?.thumbnail?.(path);
  figure.dataset.path = path;
  figure.title = image.alt = caption.textContent = nameOf(path);
  if (source) image.src = source;
  else image.replaceWith(source === undefined ? "" : "Not readable");
  remove.setAttribute("aria-label", `Remove ${nameOf(path)}`);
  remove.onclick = () => {
    figure.remove();
    commit();
  };
  return figure;
}

async function add(file) {
  const limit = box.dataset.megabytes;
  if (file.size > limit * 2 ** 20) return refusals.append(`${file.name} is over ${limit} MB. Upload a smaller copy. `);
  try {
    const { path } = await upload(new File([file], freeName(file.name)));
    const figure = await figureOf(path);
    if (input.multiple) thumbnails.append(figure);
    else thumbnails.replaceChildren(figure);
    commit();
  } catch {
    refusals.append(`${file.name} could not be uploaded. Give a file, while the studio runs. `);
  }
}

function receive(files) {
  const tooMany = files.length > 1 && !input.multiple;
  refusals.textContent = tooMany ? "This box takes one image. Drop just one." : "";
  if (tooMany) return;
  for (const file of files) arrivals = arrivals.then(() => add(file));
}

box.querySelector("[name=choose]").onclick = () => input.click();
input.onchange = () => {
  receive([...input.files]);
  input.value = "";
};
box.ondragover = (event) => event.preventDefault();
box.ondrop = (event) => {
  event.preventDefault();
  receive([...event.dataTransfer.files]);
};
