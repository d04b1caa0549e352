"""Fine-tunes t5-small on ordinary prose, with and without the tokens that its typography needs.

    python benchmarks/typeset_prose.py --wmt DATA/wmt

The targets are short French sentences of WMT, set as a word processor would: with curly apostrophes,
ellipses, and no-break spaces before high punctuation. Both runs see the same batches.
"""

import argparse
import pathlib
import random
import re
import unicodedata
import warnings

import keras

import t5keras
from t5keras import metrics

TRAIN, HELD_OUT, MOST_CHARACTERS = 640, 200, 80


def typeset(text: str) -> str:
    text = re.sub(r'"\s*(.*?)\s*"', "«\xa0\\1\xa0»", text.replace("'", "’").replace("...", "…"))
    return re.sub(r"\s*([?!;:])(?=\s|$)", "\xa0\\1", text)


def plain(text: str) -> str:
    """What the released vocabulary makes of the typography, so that writing it earns nothing."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wmt", required=True, type=pathlib.Path, help="has newstest2013.en-fr.en and .fr")
    args = parser.parse_args()

    files = (args.wmt / f"newstest2013.en-fr.{language}" for language in ("en", "fr"))
    lines = zip(*(file.read_text(encoding="utf-8").split("\n") for file in files), strict=True)
    pairs = list({x: typeset(y) for x, y in lines if 0 < len(y) <= MOST_CHARACTERS}.items())
    random.Random(0).shuffle(pairs)
    inputs, targets = zip(*pairs[:TRAIN], strict=True)
    held_out, released = dict(pairs[TRAIN : TRAIN + HELD_OUT]), t5keras.Tokenizer.from_preset("t5-small")
    alike = {x: y for x, y in held_out.items() if released.keeps(y)}  # They have the same ids in both runs.
    print(
        f"{sum(not released.keeps(y) for y in targets)} of {len(targets)} training targets need new tokens."
    )

    warnings.simplefilter("ignore", t5keras.DataWarning)
    print(
        f"| New tokens | BLEU on {len(held_out)}, typography aside | Exact outputs | Loss on {len(alike)} |"
    )
    print("|---" * 4 + "|")
    for add_tokens in (False, True):
        keras.utils.set_random_seed(0)
        model = t5keras.T5.from_preset("t5-small")
        model.template = "translate English to French: {text}"
        model.fit(inputs, targets, batch_size=8, add_tokens=add_tokens, verbose=0)
        outputs, answers = model.generate(list(held_out), max_length=48, verbose=0), list(held_out.values())
        aside = metrics.bleu(list(map(plain, answers)), list(map(plain, outputs)))["bleu"]
        exact = sum(output == answer for output, answer in zip(outputs, answers, strict=True))
        loss = model.evaluate(list(alike), list(alike.values()), verbose=0)[0]
        print(f"| {len(model.tokenizer.added_tokens)} | {aside:.1f} | {exact} | {loss:.3f} |", flush=True)


if __name__ == "__main__":
    main()
