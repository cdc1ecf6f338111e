// The site's search. lunr ranks the SECTIONS, and the browser's dictionary finds the words, since
// Chinese has no spaces between them.
const segmenter = new Intl.Segmenter("zh-Hant", { granularity: "word" });
const FIELDS = { heading: 6, name: 6, page: 1, text: 1, code: 0.3 };
const EXCERPT = 200;
// lunr knows only English words that say nothing about a subject.
const CHINESE_STOP_WORDS = /^(为什么|什么|如何|怎么|是|的|吗|呢)+$/;
const HAN = /\p{Script=Han}/gu;

// Character for character, so that a place in the result is the same place in the text.
const simplified = (text) => text.replace(HAN, (x) => SIMPLIFIED[x] ?? x).replaceAll("断词", "分词");
const plain = (text) => simplified(text).normalize("NFKC").toLowerCase().replace(/\b-\b/g, "");
const stem = (word) => lunr.stemmer(new lunr.Token(word)).toString();

// Each word's stem, and its place in the text. A dot parts words, so `helpers.train` is two.
function words(text) {
  return [...segmenter.segment(simplified(text).replaceAll(".", " "))]
    .filter((part) => part.isWordLike)
    .map(({ segment, index }) => ({ stem: stem(plain(segment)), index, length: segment.length }));
}

// In a text, "fine-tune" also counts as the word "finetune".
function wordsOfText(text) {
  const joined = [...text.matchAll(/[a-z]+(-[a-z]+)+/gi)].map(({ 0: word, index }) => ({
    stem: stem(plain(word)),
    index,
    length: word.length,
  }));
  return [...joined, ...words(text)].sort((a, b) => a.index - b.index);
}

// An edition's index is built when it is first searched.
const indexes = {};
const indexOf = (edition) =>
  (indexes[edition] ??= lunr(function () {
    this.tokenizer = (text) => wordsOfText(text).map((word) => new lunr.Token(word.stem));
    this.pipeline.reset();
    this.searchPipeline.reset();
    for (const [name, boost] of Object.entries(FIELDS)) this.field(name, { boost });
    SECTIONS.forEach((section, id) => {
      if ([edition, "both"].includes(section.edition)) this.add({ id, ...section });
    });
  }));

// A piece of the section around its best match, as pairs of a text and whether it matches.
function excerpt(section, phrase, stems) {
  const texts = [section.text, section.code, section.heading];
  const hitsIn = (text) => wordsOfText(text).filter((word) => stems.includes(word.stem));
  const text =
    texts.slice(0, 2).find((x) => plain(x).includes(phrase) && hitsIn(x).length) ??
    texts.slice(0, 2).find((x) => hitsIn(x).length) ??
    texts.find((x) => x);
  const hits = hitsIn(text);
  const middle = (hits.find((x) => plain(text.slice(x.index)).startsWith(phrase)) ?? hits[0])?.index;
  let at = words(text).find((word) => word.index >= (middle ?? 0) - EXCERPT / 4)?.index ?? 0;
  const end = words(text).find((word) => word.index >= at + EXCERPT)?.index ?? text.length;
  const pieces = [[at ? "… " : "", false]];
  for (const hit of hits.filter((x) => x.index >= at && x.index < end)) {
    if (hit.index < at) continue; // a part of a joined word that is marked already
    pieces.push([text.slice(at, hit.index), false], [text.substr(hit.index, hit.length), true]);
    at = hit.index + hit.length;
  }
  return [...pieces, [text.slice(at, end) + (end < text.length ? " …" : ""), false]];
}

// The best sections, at most two of a page. A query in Chinese searches the Chinese edition.
function search(typed) {
  const query = typed.replace(/^\s*helpers\.(?=\w)/, ""); // the reference leaves that out
  const isChinese = query.match(HAN) || document.documentElement.lang !== "en";
  const edition = isChinese ? "zh-TW" : "en";
  const phrase = plain(query).trim().replace(/\s+/g, " ");
  const anchor = phrase.replaceAll("_", "-");
  const all = words(query);
  const isTelling = (word) => lunr.stopWordFilter(word) && !CHINESE_STOP_WORDS.test(word);
  const telling = all.filter((x) => isTelling(plain(query.substr(x.index, x.length))));
  const stems = [...new Set((telling.length ? telling : all).map((word) => word.stem))];
  if (!stems.length) return [];
  const index = indexOf(edition);
  let found = index.query((q) => stems.forEach((x) => q.term(x)));
  // A word that is half typed, or misspelt.
  const roughly = (q, x) =>
    q.term(x, { wildcard: lunr.Query.wildcard.TRAILING }).term(x, {
      editDistance: Math.min(2, Math.floor(x.length / 3.5)),
    });
  if (!found.length) found = index.query((q) => stems.forEach((x) => roughly(q, x)));

  const ranked = found.map(({ ref, score, matchData }) => {
    const section = SECTIONS[ref];
    // lunr scores each word alone. Prefer all of the words, and then the words side by side.
    const matched = Object.keys(matchData.metadata);
    const share = Math.min(1, matched.length / stems.length);
    const has = (field) => plain(section[field]).includes(phrase);
    const together = has("heading") || has("name") ? 6 : has("text") ? 3 : 1;
    // A page that is about the words comes before a section that is.
    const isTitle = section.name && (has("heading") || has("name"));
    const isThatName = query !== typed && section.url === `docs/reference.html#${anchor}`;
    const weight = isThatName ? 100 : together * (isTitle ? 2 : 1);
    return { section, matched, share, score: score * weight * share ** 2 };
  });
  const most = Math.max(...ranked.map((x) => x.share));
  const shown = {};
  return ranked
    .filter((x) => x.share >= (most === 1 ? 1 : most / 2))
    .sort((a, b) => b.score - a.score)
    .filter(({ section }) => (shown[section.page] = (shown[section.page] ?? 0) + 1) <= 2)
    .slice(0, 20)
    .map(({ section, matched }) => ({ ...section, excerpt: excerpt(section, phrase, matched) }));
}

function showResults(query, list, summary) {
  const make = (tag, textContent, more) =>
    Object.assign(document.createElement(tag), { textContent }, more);
  const results = search(query);
  summary.textContent = query.trim() && !results.length ? summary.dataset.nothing : "";
  list.replaceChildren(
    ...results.map(({ page, heading, url, excerpt }) => {
      const [item, text] = [make("li"), make("p")];
      text.append(...excerpt.map(([piece, matches]) => (matches ? make("mark", piece) : piece)));
      item.append(make("a", page === heading ? page : `${page} › ${heading}`, { href: url }), text);
      return item;
    }),
  );
}
