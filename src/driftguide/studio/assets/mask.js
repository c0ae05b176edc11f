// The value is the mask: a word of 0s and 1s for each row. `stroke` stands in for it during a drag.
const surface = element.querySelector("svg");
const control = (name) => element.querySelector(`[name=${name}]`);
let history = [];
let cells = null;
let last = null;

function commit(mask) {
  history.push({ picture: props.picture, mask: props.value });
  props.value = mask;
}

function position(event) {
  const point = new DOMPoint(event.clientX, event.clientY);
  return point.matrixTransform(surface.getScreenCTM().inverse());
}

function dab(atX, atY) {
  const radius = control("brush").value / 2;
  const reach = Math.floor(radius);
  const mark = control("erase").checked ? "0" : "1";
  for (let down = -reach; down <= reach; down++) {
    for (let across = -reach; across <= reach; across++) {
      const row = cells[Math.floor(atY) + down];
      const x = Math.floor(atX) + across;
      if (row?.[x] && Math.hypot(across, down) <= radius) row[x] = mark;
    }
  }
}

function paint(event) {
  if (!cells) return;
  const next = position(event);
  const dabs = Math.ceil(Math.hypot(next.x - last.x, next.y - last.y)) + 1;
  for (let done = 1; done <= dabs; done++) {
    dab(last.x + ((next.x - last.x) * done) / dabs, last.y + ((next.y - last.y) * done) / dabs);
  }
  last = next;
  props.stroke = cells.map((row) => row.join("")).join(" ");
}

surface.onpointerdown = (event) => {
  if (event.button !== 0) return;
  const rows = props.value ? props.value.split(" ") : Array(props.rows).fill("0".repeat(props.columns));
  cells = rows.map((row) => [...row]);
  last = position(event);
  surface.setPointerCapture(event.pointerId);
  paint(event);
};
surface.onpointermove = paint;
surface.onpointerup = surface.onpointercancel = () => {
  if (cells) commit(props.stroke);
  cells = null;
  props.stroke = "";
};
control("clear").onclick = () => commit("");
control("undo").onclick = () => {
  history = history.filter((earlier) => earlier.picture === props.picture);
  if (history.length) props.value = history.pop().mask;
};
// This box shows the image too, so a file that is dropped here replaces it.
element.ondragover = (event) => event.preventDefault();
element.ondrop = (event) => document.querySelector("#upload .drop").ondrop(event);
