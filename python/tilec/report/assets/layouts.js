// The picture of a layout: the whole tile in colour, and beside it a part that is large enough to label.

const PART_ROWS = 12, CELL_PIXELS = 30, WHOLE_PIXELS = 256;

const scattered = (n) => `oklch(${n % 2 ? 0.78 : 0.87} 0.11 ${250 + n * 137.5})`;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

function unpack(steps) {
  let sum = 0;
  return steps.map((step) => (sum += step));
}

// Each kind of layout answers the same questions about a cell. Hovering picks out the cells of one `owner`.
function fragmentCells({ threads, registers, copies, lanes }) {
  [threads, registers] = [threads, registers].map(unpack);
  const holders = (cell) => copies.map((copy) => threads[cell] + copy);
  const listed = (all) => all.length > 8 ? `${all.slice(0, 4).join(", ")} ... ${all.at(-1)}` : all.join(", ");
  const lane = (cell) => threads[cell] % lanes, warp = (cell) => Math.floor(threads[cell] / lanes);
  return {
    colours: {
      warp: (cell) => `oklch(${0.92 - 0.18 * lane(cell) / lanes - 0.04 * (lane(cell) % 2)} 0.1 ${250 + warp(cell) * 137.5})`,
      thread: (cell) => scattered(threads[cell]),
      register: (cell) => scattered(registers[cell]),
    },
    hint: "Each cell has the thread above the register.",
    label: (cell) => `t${threads[cell]}\nr${registers[cell]}`,
    owner: (cell) => threads[cell],
    describe: (cell) => `register ${registers[cell]} of ` + (copies.length > 1
      ? `threads ${listed(holders(cell))}`
      : `thread ${threads[cell]} (warp ${warp(cell)}, lane ${lane(cell)})`),
  };
}

function sharedCells({ offsets, bits, firstByte, banks }) {
  offsets = unpack(offsets);
  const byte = (cell) => Math.floor(offsets[cell] * bits / 8);
  const bank = (cell) => Math.floor((firstByte + byte(cell)) / 4) % banks;
  const last = offsets.reduce((a, b) => Math.max(a, b), 1);
  return {
    colours: {
      bank: (cell) => `oklch(${bank(cell) % 2 ? 0.8 : 0.85} 0.115 ${bank(cell) * 360 / banks})`,
      offset: (cell) => `oklch(${0.95 - 0.25 * offsets[cell] / last} 0.1 ${110 + 190 * offsets[cell] / last})`,
    },
    hint: "Each cell has the offset in bytes above the bank.",
    label: (cell) => `${byte(cell)}\nb${bank(cell)}`,
    owner: bank,
    describe: (cell) => `byte ${byte(cell)}, in bank ${bank(cell)}`,
  };
}

function drawLayout(figure, data) {
  const [whole, canvas, frame, select, part, readout] =
    [".whole", "canvas", ".window", "select", ".part", "output"].map((name) => figure.querySelector(name));
  const kind = data.offsets ? sharedCells(data) : fragmentCells(data);
  const { width, cells, pitch, shape } = data, height = Math.ceil(cells / width);
  const view = { x: 0, y: 0, columns: 1, rows: Math.min(PART_ROWS, height) };
  const colour = (cell) => kind.colours[select.value](cell);

  function coordinates(cell) {
    let rest = Math.floor(cell / width) * pitch + cell % width;
    return shape.toReversed().map((extent) => {
      const coordinate = rest % extent;
      rest = Math.floor(rest / extent);
      return coordinate;
    }).reverse();
  }

  function drawWhole() {
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    for (const [style, alike] of Map.groupBy(Array(cells).keys(), colour)) {
      context.fillStyle = style;
      for (const cell of alike) context.fillRect(cell % width, Math.floor(cell / width), 1, 1);
    }
  }

  function drawPart(x = view.x, y = view.y) {
    view.columns = Math.min(width, clamp(Math.floor(part.clientWidth / CELL_PIXELS - 1) & ~3, 4, 32));
    view.x = clamp(Math.round(x), 0, width - view.columns);
    view.y = clamp(Math.round(y), 0, height - view.rows);
    const columns = Array.from({ length: view.columns }, (_, column) => view.x + column);
    part.style.gridTemplateColumns = `max-content repeat(${view.columns}, minmax(0, ${2 * CELL_PIXELS}px))`;
    part.replaceChildren(element("span", ""), ...columns.map((column) => element("span", "", column)));
    for (let row = view.y; row < view.y + view.rows; row++) {
      // The rows of a tile that was wrapped are named by their first element.
      part.append(element("span", "", `${pitch === shape.at(-1) ? row : row * pitch} `));
      for (const cell of columns.map((column) => row * width + column).filter((cell) => cell < cells)) {
        const box = part.appendChild(element("div", "", kind.label(cell)));
        box.dataset.cell = cell;
        box.style.background = colour(cell);
      }
    }
    const share = (count, total) => `${100 * count / total}%`;
    frame.hidden = view.columns === width && view.rows === height;
    Object.assign(frame.style, {
      left: share(view.x, width), width: share(view.columns, width),
      top: share(view.y, height), height: share(view.rows, height),
    });
  }

  function point(cell) {
    readout.value = cell < cells ? `[${coordinates(cell).join(", ")}] is ${kind.describe(cell)}.` : kind.hint;
    for (const box of part.querySelectorAll("div")) {
      box.classList.toggle("other", cell < cells && kind.owner(box.dataset.cell) !== kind.owner(cell));
    }
  }

  whole.onpointerdown = whole.onpointermove = (event) => {
    const x = clamp(Math.floor(event.offsetX / canvas.clientWidth * width), 0, width - 1);
    const y = clamp(Math.floor(event.offsetY / canvas.clientHeight * height), 0, height - 1);
    if (event.buttons) drawPart(x - view.columns / 2, y - view.rows / 2);
    point(event.buttons ? NaN : y * width + x);
  };
  whole.onkeydown = (event) => {
    const step = { ArrowLeft: [-4, 0], ArrowRight: [4, 0], ArrowUp: [0, -4], ArrowDown: [0, 4] }[event.key];
    if (!step) return;
    event.preventDefault();
    drawPart(view.x + step[0], view.y + step[1]);
  };
  part.onpointerover = (event) => point(Number(event.target.dataset.cell));
  whole.onpointerleave = part.onpointerleave = () => point(NaN);
  select.append(...Object.keys(kind.colours).map((name) => new Option(name)));
  select.onchange = () => (drawWhole(), drawPart());

  canvas.style.height = `${clamp(WHOLE_PIXELS * height / width, 24, 1.25 * WHOLE_PIXELS)}px`;
  drawWhole();
  drawPart();
  point(NaN);
  addEventListener("resize", () => drawPart());
}
