// Finds the cards that match a query. A number matches only whole, and stays with the word before it where it can.

const searchTexts = cards.map((card) =>
  [
    card.scope,
    card.heading?.[0],
    card.step === null ? "" : `step ${card.step} | split ${card.split}`,
    ...card.rows.flatMap((row) => row.slice(0, 3)),
    ...card.nodes.map(({ name }) => name),
    ...card.nodes.flatMap(({ inputs }) => inputs.filter(([source]) => source.startsWith("constant")).flat()),
  ]
    .join(" | ")
    .toLowerCase(),
);

const isNumber = (word) => /^\d+$/.test(word ?? "");

function patternOf(...words) {
  const body = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("[\\s._/:#-]*");
  return new RegExp(`${/^\d/.test(words[0]) ? "(?<!\\d)" : ""}${body}${/\d$/.test(words.at(-1)) ? "(?!\\d)" : ""}`);
}

function findCards(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const patterns = words.map((word, index) => {
    if (!index || !isNumber(word) || isNumber(words[index - 1])) return patternOf(word);
    const pair = patternOf(words[index - 1], word);
    const isUsed = new RegExp(`${patternOf(words[index - 1]).source}[\\s._/:#-]*\\d`);
    return searchTexts.some((text) => isUsed.test(text)) ? pair : patternOf(word);
  });
  return words.length ? cards.filter((_, index) => patterns.every((each) => each.test(searchTexts[index]))) : [];
}
