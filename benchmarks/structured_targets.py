"""Fine-tunes t5-small, with no flags, to write JSON, Python and SQL, and checks its held-out outputs.

    python benchmarks/structured_targets.py [FLAG ...]

Any flags, such as --no-add-tokens, go to `t5keras finetune`.
"""

import json
import pathlib
import random
import sqlite3
import sys
import tempfile

import t5keras
from t5keras.cli.main import main as run_command

TRAIN, HELD_OUT = 100, 30  # Of each kind.
NAMES = ["Ann", "Ben", "Clara", "David", "Emma", "Felix", "Grace", "Hugo", "Iris", "Jack", "Laura", "Max"]
FIELDS = ["age", "price", "size", "score", "weight"]


def example(kind: str, draw: random.Random) -> tuple[str, str]:
    name, field, number = draw.choice(NAMES), draw.choice(FIELDS), draw.randrange(10, 100)
    word, sign = draw.choice([("above", ">"), ("below", "<")])
    if kind == "json":
        return f"json: {name} is {number}", json.dumps({"name": name, "age": number})
    if kind == "py":
        body = f"    if {field} {sign} {number}:\n        return True\n    return False"
        return f"py: is {field} {word} {number}", f"def check({field}):\n{body}"
    return (
        f"sql: users with {field} {word} {number}",
        f"SELECT name\nFROM users\nWHERE {field} {sign} {number};",
    )


def is_valid(kind: str, text: str) -> bool:
    try:
        if kind == "json":
            return isinstance(json.loads(text), dict)
        if kind == "py":
            return text.startswith("def ") and bool(compile(text, "output", "exec"))
        database = sqlite3.connect(":memory:")
        database.execute(f"CREATE TABLE users (name, {', '.join(FIELDS)})")
        return text.startswith("SELECT") and bool(database.execute(f"EXPLAIN {text}"))
    except (SyntaxError, ValueError, sqlite3.Error):
        return False


def main() -> None:
    draw, train, held_out = random.Random(0), [], {}
    for kind in ("json", "py", "sql"):
        distinct = list(dict(example(kind, draw) for _ in range(2 * (TRAIN + HELD_OUT))).items())
        train += distinct[:TRAIN]
        held_out[kind] = distinct[TRAIN : TRAIN + HELD_OUT]
    with tempfile.TemporaryDirectory() as folder:
        file, model_dir = pathlib.Path(folder, "train.jsonl"), f"{folder}/model"
        file.write_text("".join(json.dumps({"input": x, "target": y}) + "\n" for x, y in train))
        command = ["finetune", "--model", "t5-small", "--train", str(file), "--model-dir", model_dir]
        if status := run_command([*command, *sys.argv[1:]]):
            sys.exit(status)
        model = t5keras.T5.from_preset(model_dir)
    print("| Kind | Valid | Equal to the target | First output |\n|---|---|---|---|")
    for kind, pairs in held_out.items():
        outputs = model.generate([text for text, _ in pairs], verbose=0)
        valid = sum(is_valid(kind, output) for output in outputs)
        equal = sum(output == target for output, (_, target) in zip(outputs, pairs, strict=True))
        print(f"| {kind} | {valid} of {len(pairs)} | {equal} of {len(pairs)} | {outputs[0]!r} |")


if __name__ == "__main__":
    main()
