"""Scores SQuAD questions that follow a context too long for the model, under each kind of truncation.

    python benchmarks/long_contexts.py --squad dev-v1.1.json

It takes every question whose filled template has more tokens than the model's input length.
"""

import argparse
import json
import pathlib
import warnings

import t5keras

TEMPLATE = "context: {context} question: {question}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--squad", required=True, type=pathlib.Path, help="SQuAD 1.1's JSON")
    parser.add_argument("--model", default="flan-t5-small")
    args = parser.parse_args()

    warnings.simplefilter("ignore", t5keras.DataWarning)
    model = t5keras.T5.from_preset(args.model)
    model.template, tokenizer = TEMPLATE, model.tokenizer
    inputs, answers = [], []
    for article in json.loads(args.squad.read_text(encoding="utf-8"))["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                fields = {"context": paragraph["context"], "question": question["question"]}
                if len(tokenizer.encode(TEMPLATE.format(**fields))) > model.input_length:
                    inputs.append(fields)
                    answers.append([answer["text"] for answer in question["answers"]])

    print("| Truncation | Questions | Exact match | F1 |\n|---|---|---|---|")
    for truncation in ("end", "longest_field"):
        model.truncation = truncation
        scores = t5keras.metrics.squad(answers, model.generate(inputs, max_length=32, verbose=0))
        print(f"| `{truncation}` | {len(inputs)} | {scores['em']:.1f} | {scores['f1']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
