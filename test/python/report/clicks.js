// Runs at the end of the page's own script, and leaves what it saw in the title.
const withText = (selector, text) => all(selector).find((each) => each.textContent.includes(text));
const seen = {};

withText("nav button", "Code").click();
withText(".toolbar button", "ptx").click();
withText(".line", "T.gemm(").click();
seen.rows = all(".row.chosen").map((row) => row.textContent).join("\n");
withText(".row", "st.global").click();
seen.line = one(".line.chosen").textContent;

withText("nav button", "Layouts").click();
drawLayout(figures[0], data.pictures[0]);
one('.part [data-cell="66"]').dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
seen.readout = one(".layout output").value;
document.title = JSON.stringify(seen);
