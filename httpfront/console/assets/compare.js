// Finds what differs between a routing key and a binding key. A run is {text, differs}.

const same = (text) => ({ text, differs: false });
const different = (text) => ({ text, differs: true });
// A wildcard with white space beside it was meant as one.
const wildcardIn = (word) => ['*', '#'].find((sign) => word.trim() === sign);

// compareKeys returns the runs of each key.
export function compareKeys(routingKey, bindingKey) {
  const [ours, theirs] = [routingKey.split('.'), bindingKey.split('.')];
  if (!theirs.some(wildcardIn)) return compareLetters(routingKey, bindingKey);
  return alignWords(ours, theirs).sides.map((words) => words.flatMap((runs, i) => (i ? [same('.'), ...runs] : runs)));
}

const marked = (...sides) => sides.flat(2).filter((run) => run.differs).reduce((sum, run) => sum + Math.max(run.text.length, 1), 0);

// alignWords pairs the words so that the fewest letters are marked. Each side is a list of words, and each word one of runs.
function alignWords(ours, theirs) {
  const known = new Map();
  function from(i, j) {
    if (i === ours.length && j === theirs.length) return { cost: 0, sides: [[], []] };
    if (known.has(`${i} ${j}`)) return known.get(`${i} ${j}`);
    const step = (left, right) => {
      const rest = from(i + left.length, j + right.length);
      return { cost: marked(left, right) + rest.cost, sides: [[...left, ...rest.sides[0]], [...right, ...rest.sides[1]]] };
    };
    const [word, pattern] = [ours[i], theirs[j]];
    const sign = pattern !== undefined && wildcardIn(pattern);
    const signRuns = () => compareLetters(sign, pattern)[1];
    const options = [];
    if (sign === '#') options.push(step([], [signRuns()]), word !== undefined && step([[same(word)]], []));
    else if (word !== undefined && sign) options.push(step([[same(word)]], [signRuns()]));
    else if (word !== undefined && pattern !== undefined) options.push(step(...compareLetters(word, pattern).map((runs) => [runs])));
    options.push(word !== undefined && step([[different(word)]], []), pattern !== undefined && step([], [[different(pattern)]]));
    const best = options.filter(Boolean).reduce((a, b) => (b.cost < a.cost ? b : a));
    known.set(`${i} ${j}`, best);
    return best;
  }
  return from(0, 0);
}

// compareLetters marks what is outside the longest common subsequence. Keys have at most 255 bytes.
function compareLetters(...texts) {
  const [a, b] = texts.map((text) => [...text]);
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [[], []];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (a[i] === b[j]) {
      extend(left, a[i++], false);
      extend(right, b[j++], false);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      extend(left, a[i++], true);
    } else {
      extend(right, b[j++], true);
    }
  }
  return [left, right];
}

function extend(runs, letter, differs) {
  if (runs.at(-1)?.differs === differs) runs.at(-1).text += letter;
  else runs.push({ text: letter, differs });
}
