"""How many times as many tokens a second a model decodes for several sequences as for one.

python -m benchmarks.sequences MODEL [--sequences 8] [--threads 2]
"""

import argparse

from benchmarks.method import compare, print_headings, print_row, timed
from ggjit.models import load

DEPTH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--sequences", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    count = options.sequences
    one, several = (load(options.model, context=1024, threads=options.threads, sequences=n) for n in (1, count))
    for model, sequence in [(one, 0), *((several, number) for number in range(count))]:
        model.logits(range(100 + sequence, 100 + sequence + DEPTH), sequence=sequence)
    together = timed(lambda: several.step(range(100, 100 + count)), 0.5)
    result = compare(lambda: together() / count, timed(lambda: one.step([100]), 0.5), pairs=5)
    print_headings("Ratio (range)", f"{count} sequences, tokens/s", "One")
    print_row(result, f"{1 / result.ours:.1f}", f"{1 / result.peer:.1f}")


if __name__ == "__main__":
    main()
