// Buttons, and tables that can be sorted.

// Shows no buttons if there is nothing to choose between.
function showChoices(nav, choices, chosen, choose) {
  const buttons = choices.map((choice) => {
    const button = element("button", choice.name);
    button.setAttribute("aria-pressed", choice === chosen);
    button.onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      choose(choice);
    };
    return button;
  });
  nav.replaceChildren(...buttons);
  nav.hidden = choices.length < 2;
}

function swatch(colour) {
  const mark = element("span", "", "swatch");
  mark.style.background = colour;
  return mark;
}

const textColumn = (title, key) => ({ title, key });
const sizeColumn = (title, key) => ({ title, key, format: size });
const countColumn = (title, key) => ({ title, key, format: count });
const idColumn = (title, key) => ({ title, key, format: String });

function cell(column, row) {
  const value = row[column.key] ?? null;
  if (!column.format) {
    const td = element("td", value ?? "", value?.length > 40 ? "long" : "short");
    const colour = value && column.colour?.(row);
    if (colour) td.prepend(swatch(colour));
    return td;
  }
  const td = element("td", value === null ? column.missing ?? "" : column.format(value), "number");
  if (column.format === size && value !== null) td.title = `${count(value)} bytes`;
  return td;
}

// Fills a table whose headings sort it, without the columns that would be empty. Returns a function
// that shows some of its rows instead.
function showTable(table, allColumns, rows, sortedBy) {
  const columns = allColumns.filter(
    (column) => column.missing || rows.some((row) => (row[column.key] ?? "") !== ""));
  let order = { column: columns.find((column) => column.key === sortedBy), descending: true };
  const body = element("tbody");
  const headings = columns.map((column) => {
    const th = element("th", "", column.format ? "number" : "");
    th.append(element("button", column.title));
    th.onclick = () => {
      const descending = order.column === column ? !order.descending : Boolean(column.format);
      order = { column, descending };
      fill(rows);
    };
    return th;
  });

  function compare(first, second) {
    const [a, b] = [first, second].map((row) => row[order.column.key] ?? "");
    const sign = order.column.format ? a - b : brief(a).localeCompare(brief(b));
    return order.descending ? -sign : sign;
  }

  function fill(newRows) {
    rows = newRows;
    headings.forEach((th, index) => {
      const direction = order.descending ? "descending" : "ascending";
      th.setAttribute("aria-sort", columns[index] === order.column ? direction : "none");
    });
    body.replaceChildren(...(order.column ? [...rows].sort(compare) : rows).map((row) => {
      const tr = element("tr");
      tr.append(...columns.map((column) => cell(column, row)));
      return tr;
    }));
  }

  table.replaceChildren(body);
  table.createTHead().insertRow().append(...headings);
  table.parentElement.hidden = rows.length === 0;
  fill(rows);
  return fill;
}
