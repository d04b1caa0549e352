"""Runs each part of an installed t5keras once, on a tiny model, in a temporary folder.

    python tests/install/smoke.py [CHECK ...]

It needs neither the checkout nor pytest. `extras` stands for the checks of the five extras, and `core`, the
default, for all others. Only `hub` uses the network.
"""

import contextlib
import csv
import functools
import gzip
import importlib.metadata
import io
import itertools
import json
import os
import pathlib
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import urllib.request

import t5keras
from t5keras.cli.main import main

SENTENCES = [
    f"{who} {does} {what} {when}."
    for who, does, what, when in itertools.product(
        ["The farmer", "Our teacher", "His brother", "My grandmother"],
        ["walked through", "thought about", "was looking for"],
        ["the northern village", "an old house", "that wonderful garden"],
        ["with the children", "during the winter", "before the night"],
    )
]
INPUTS, TARGETS = ["the northern village", "an old house"], ["winter", "garden"]
SHAPE = {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_heads": 2, "num_layers": 1, "dropout_rate": 0.0}


def run(line, *words):
    """Returns what a command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*line.split(), *words]) == 0, line
    return output.getvalue()


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("input", "target"), *rows])


@functools.cache
def fresh():
    """Returns a preset with random weights, and a vocabulary of its own."""
    import keras

    pathlib.Path("corpus.txt").write_text("\n\n".join(SENTENCES * 4))
    run("vocab corpus.txt --size 60 --output vocabulary --overwrite")
    keras.utils.set_random_seed(0)
    tokenizer = t5keras.Tokenizer.from_preset("vocabulary")
    t5keras.T5(t5keras.T5Config(vocab_size=160, **SHAPE), tokenizer).save_to_preset("fresh")
    return "fresh"


@functools.cache
def tuned():
    """Returns a preset that has learned TARGETS."""
    write_rows("train.csv", list(zip(INPUTS, TARGETS, strict=True)) * 4)
    run(f"finetune --model {fresh()} --train train.csv --model-dir tuned --steps 60 --learning-rate 0.05")
    return "tuned"


@functools.cache
def model():
    return t5keras.T5.from_preset(tuned())


def check_finetune():
    assert run(f"predict --model {tuned()}", *INPUTS).split() == TARGETS


def check_shipped():
    assert json.loads(run("plan pretrain/11b --json"))["parameters"] == 11_307_321_344
    assert "glue_rte_v002" in run("tasks")


def check_generate():
    assert model().generate(INPUTS) == model().generate(INPUTS, num_beams=2) == TARGETS
    assert model().classify(INPUTS, TARGETS).argmax(axis=1).tolist() == [0, 1]
    assert model().generate(INPUTS, top_k=1, seed=0) == TARGETS


def check_fit():
    import keras
    import tensorflow as tf

    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        mirrored = t5keras.T5.from_preset(fresh())
    losses = mirrored.fit(INPUTS, TARGETS, batch_size=2, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert abs(losses[0] - fresh_loss()) < 1e-3
    model().save("model.keras")
    assert keras.saving.load_model("model.keras").generate(INPUTS) == TARGETS


@functools.cache
def fresh_loss():
    plain = t5keras.T5.from_preset(fresh())
    tokens = sum(len(plain.tokenizer.encode(target)) for target in TARGETS)
    return -plain.score(INPUTS, TARGETS).sum() / tokens


def check_saved_model():
    import tensorflow as tf

    model().export("served")
    answers = tf.saved_model.load("served").signatures["serving_default"](inputs=tf.constant(INPUTS))
    assert [output.decode() for output in answers["outputs"].numpy()] == TARGETS


def check_litert():
    """SERVER_SCRIPTS may name the scripts of another environment, such as one without TensorFlow."""
    script = os.path.join(os.environ.get("SERVER_SCRIPTS", sysconfig.get_path("scripts")), "t5keras")
    for quantize in (None, "int8"):
        model().export("lite", format="litert", quantize=quantize)
        output = subprocess.check_output([script, "predict", "--model", "lite", *INPUTS], text=True)
        assert output.split() == TARGETS


def check_task():
    folder = pathlib.Path("data/glue/SST-2")
    folder.mkdir(parents=True)
    rows = "".join(f"{text}\t{index % 2}\n" for index, text in enumerate(SENTENCES[:8]))
    for split in ("train", "dev"):
        (folder / f"{split}.tsv").write_text(f"sentence\tlabel\n{rows}")
    task = "--task glue_sst2_v002 --data-dir data"
    assert json.loads(run(f"preview {task} --limit 1"))["targets"] == "negative"
    run(f"finetune --model {fresh()} {task} --model-dir sst2 --steps 2")
    assert "accuracy" in json.loads(run(f"evaluate --model sst2 {task} --json"))["glue_sst2_v002"]


def check_metrics():
    from t5keras import metrics

    for metric, values in (
        (metrics.bleu, SENTENCES),
        (metrics.rouge, SENTENCES),
        (metrics.matthews_corrcoef, [0, 1, 1]),
        (metrics.spearman_corrcoef, [0.0, 1.0, 2.0]),
    ):
        assert {round(score) for score in metric(values, values).values()} == {100}


def check_pretrain():
    shape = [f"model.{key}={value}" for key, value in SHAPE.items()]
    run(
        f"train pretrain/tiny --model-dir tiny --set model.preset={fresh()} data.text=corpus.txt",
        *("trainer.steps=3", "data.tokens_per_batch=256", "evaluation.at_start=false", *shape),
    )
    assert json.loads(pathlib.Path("tiny/metrics.jsonl").read_text().splitlines()[-1])["step"] == 3
    assert list(pathlib.Path("tiny").rglob("*tfevents*"))


def check_mesh():
    mesh = t5keras.MeshT5.from_preset(fresh(), mesh={"batch": 1, "model": 2})
    losses = mesh.fit(INPUTS, TARGETS, batch_size=2, epochs=2, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert abs(losses[0] - fresh_loss()) < 1e-3


def check_hub():
    tokenizer = t5keras.Tokenizer.from_preset("t5-small")
    assert tokenizer.encode("That is good.") == [466, 19, 207, 5, 1]
    texts = [f"a{mark * count}b" for mark in "-.*0 " for count in range(1, 40)]  # Many splits are ties.
    assert tokenizer.encode_tf(texts).to_list() == tokenizer.encode_batch(texts)


def check_c4():
    from warcio.warcwriter import WARCWriter

    with open("crawl.warc.wet.gz", "wb") as file:
        writer = WARCWriter(file)
        for index, lines in enumerate([SENTENCES[:8], SENTENCES[:8], ["Lorem ipsum"]]):
            body = io.BytesIO("\n".join(lines).encode())
            url = f"https://example.com/{index}"
            writer.write_record(writer.create_warc_record(url, "conversion", body, len(body.getvalue())))
    pathlib.Path("badwords.txt").write_text("zzz\n")
    run("c4 crawl.warc.wet.gz --output c4 --badwords badwords.txt")
    pages = b"".join(gzip.decompress(path.read_bytes()) for path in pathlib.Path("c4").glob("*.jsonl.gz"))
    assert [json.loads(page)["text"].splitlines() for page in pages.splitlines()] == [SENTENCES[:8]]


def check_parquet():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"input": ["a"], "target": ["007"]}), "rows.parquet")
    assert json.loads(run("preview --file rows.parquet")) == {"inputs": "a", "targets": "007"}


def check_serve():
    command = [sys.executable, "-m", "t5keras", "serve", "--model", tuned(), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[3].rstrip(".")
            body, kind = json.dumps({"prompt": INPUTS}).encode(), {"Content-Type": "application/json"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            reply = json.load(opener.open(urllib.request.Request(f"{url}/v1/completions", body, kind)))
            assert [choice["text"] for choice in reply["choices"]] == TARGETS
            assert b'status="200"' in opener.open(f"{url}/metrics").read()
            assert "/classify" in json.load(opener.open(f"{url}/openapi.json"))["paths"]
        finally:
            server.terminate()
    assert server.returncode == 0


def check_xlsx():
    import openpyxl

    book = openpyxl.Workbook()
    for row in ("input", "target"), ("a", "007"):
        book.active.append(row)
    book.save("rows.xlsx")
    assert json.loads(run("preview --file rows.xlsx")) == {"inputs": "a", "targets": "007"}


def check_plot():
    from t5keras.studies.table import Cell, Row, Table, render

    row = Row({"task": Cell({0: 50.0, 1: 60.0}, 2, paper=70.0)}, parameters=1, flops=1)
    assert render(Table("Study", False, {"variant": row}, [])).startswith(b"\x89PNG")


CHECKS = {name.removeprefix("check_"): check for name, check in globals().items() if "check_" in name}
EXTRAS = ["c4", "parquet", "plot", "serve", "xlsx"]
GROUPS = {"core": [name for name in CHECKS if name not in EXTRAS], "extras": EXTRAS}


def smoke(names):
    """Returns the checks that fail."""
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    print(f"{t5keras.__file__}, Python {sys.version.split()[0]}, Keras {importlib.metadata.version('keras')}")
    failed = []
    for name in names:
        try:
            CHECKS[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print("FAILED" if name in failed else "passed", name, flush=True)
    return failed


if __name__ == "__main__":
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(NO_GCE_CHECK="true", JAX_PLATFORMS="cpu", TF_CPP_MIN_LOG_LEVEL="2")
        os.environ.update(HF_HOME=os.path.join(scratch, "hub"), HF_HUB_DISABLE_TELEMETRY="1")
        os.chdir(scratch)
        failures = smoke([name for word in sys.argv[1:] or ["core"] for name in GROUPS.get(word, [word])])
        os.chdir(start)
    sys.exit(f"Failed: {', '.join(failures)}" if failures else 0)
