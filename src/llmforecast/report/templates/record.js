{
  const [list, filters, words, status, topic, matches, more] =
    ["list", "filters", "words", "status", "topic", "matches", "more"].map(id => document.getElementById(id));
  const body = list.tBodies[0], heads = [...list.tHead.rows[0].cells];
  const collator = new Intl.Collator(undefined, {numeric: true});
  const texts = new Map([...body.rows].map(row => [row, row.cells[0].textContent.toLowerCase()]));
  const rows = [...texts.keys()];
  let limit = 25;

  const show = () => {
    const wanted = words.value.toLowerCase().split(/\s+/);
    let found = 0;
    for (const row of rows) {
      row.hidden = !(wanted.every(word => texts.get(row).includes(word))
        && [status, topic].every(menu => !menu.value || row.dataset[menu.id] === menu.value));
      row.classList.toggle("beyond", !row.hidden && ++found > limit);
    }
    const [some, all] = [found, rows.length].map(n => n.toLocaleString("en"));
    matches.textContent = found < rows.length ? `Filtered to ${some} of ${all}.` : "";
    more.hidden = found <= limit;
    more.textContent = `Show more (${limit.toLocaleString("en")} of ${some} shown)`;
  };

  const sort = (head, column) => {
    const byText = ["Question", "Outcome"].includes(head.textContent), before = head.getAttribute("aria-sort");
    const rising = before ? before === "descending" : byText;
    heads.forEach(other => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", rising ? "ascending" : "descending");
    const key = cell => byText ? cell.textContent : cell.dataset.value;
    const keys = new Map(rows.map(row => [row, key(row.cells[column])]));
    rows.sort((first, second) => {
      const a = keys.get(first), b = keys.get(second);
      if (!a || !b) return !a - !b;  // blanks come last either way
      return (rising ? 1 : -1) * (byText ? collator.compare(a, b) : a - b);
    });
    body.replaceChildren();
    show();
    rows.forEach(row => body.append(row));
  };

  heads.forEach((head, column) => {
    const button = Object.assign(document.createElement("button"), {type: "button", textContent: head.textContent});
    button.onclick = () => sort(head, column);
    head.replaceChildren(button);
  });
  for (const menu of [status, topic]) {
    const names = [...new Set(rows.map(row => row.dataset[menu.id]))].sort(collator.compare);
    names.forEach(name => menu.add(new Option(name, name)));
  }
  filters.oninput = show;
  for (const link of document.querySelectorAll("a[data-show]")) {
    link.onclick = () => { [words.value, topic.value, status.value] = ["", "", link.dataset.show]; show(); };
  }
  addEventListener("pageshow", () => setTimeout(show));  // the browser refills the filters on the way back
  more.onclick = () => { limit *= 4; show(); };
  filters.hidden = false;
  show();
}
