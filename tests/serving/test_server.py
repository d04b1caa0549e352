"""`t5keras serve`, in a process of its own on loopback, with a tiny model."""

import concurrent.futures
import contextlib
import json
import re
import signal
import socket
import subprocess
import sys

import numpy as np
import openai
import pytest

from t5keras import LiteT5
from t5keras.cli.main import main
from tests import tiny
from tests.docs import pages
from tests.serving import load

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::t5keras.errors.DataWarning")]

COMPLETIONS, LABELS = "/v1/completions", ["no", "it is so", "one"]
PROMPTS = [" ".join(f"the word {n * k}" for k in range(1 + n % 7)) for n in range(16)]
ENDLESS = {"prompt": "a", "max_tokens": 16000, "min_new_tokens": 16000}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model, folder = tiny.small_text_model(tie_embeddings=False), tmp_path_factory.mktemp("served") / "tiny"
    model.template, model.labels, model.input_length = "ask: {text}", LABELS, 40
    model.decoding = model.decoding.replace(max_length=12, repetition_penalty=1.3)
    model.save_to_preset(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return LiteT5.from_preset(folder)


@pytest.fixture(scope="module")
def server(folder, model):
    flags = ["--max-output-tokens", 16000, "--max-queue", 48, "--max-inputs", 32, "--batch-size", 8]
    with load.Server("--model", folder, "--threads", 1, *flags) as server:
        yield server
        assert server.metric('t5keras_requests_total{route="/v1/completions",status="5') == 0
        assert [line for line in server.log().splitlines() if not line.startswith("Serving")] == []


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_16_clients_of_openai_at_once_get_the_texts_of_predict(client, folder, capsys):
    assert main(["predict", "--model", str(folder), *PROMPTS]) == 0
    expected = capsys.readouterr().out.splitlines()

    def ask(index):
        reply = client.completions.create(model="tiny", prompt=PROMPTS[index], stream=bool(index % 2))
        return "".join(chunk.choices[0].text for chunk in (reply if index % 2 else [reply]))

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(16))) == expected and len(set(expected)) > 8


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"temperature": 0, "top_p": 1, "frequency_penalty": 0, "logit_bias": {}, "best_of": 1, "n": 1}, {}),
        ({"temperature": 0.7, "seed": 3, "n": 2}, {"temperature": 0.7, "seed": 3, "num_return_sequences": 2}),
        ({"n": 2, "extra_body": {"num_beams": 3}}, {"num_beams": 3, "num_return_sequences": 2}),
        ({"max_tokens": 3, "extra_body": {"regex": "[0-9]{30}"}}, {"max_length": 3, "regex": "[0-9]{30}"}),
    ],
)
def test_a_completion_is_what_generate_gives(client, model, fields, options):
    fields = {**fields, "extra_body": {**fields.get("extra_body", {}), "return_scores": True}}
    reply = client.completions.create(model="tiny", prompt=PROMPTS[:3], **fields)
    expected = np.ravel(model.generate(PROMPTS[:3], return_scores=True, **options))
    assert [(each.index, each.text) for each in reply.choices] == list(
        enumerate(each.text for each in expected)
    )
    assert [each.score for each in reply.choices] == pytest.approx(
        [each.score for each in expected], abs=1e-3
    )
    assert reply.usage.completion_tokens == sum(len(each.ids) for each in expected)


def test_a_stream_comes_in_pieces_and_neither_it_nor_a_reply_passes_a_stop(client, model):
    text = model.generate(PROMPTS[3])
    stop = text[len(text) // 2 :][:7]
    options = {"model": "tiny", "prompt": PROMPTS[3], "stop": ["never", stop]}
    *chunks, last = client.completions.create(**options, stream=True, stream_options={"include_usage": True})
    assert "".join(each.choices[0].text for each in chunks) == text[: text.index(stop)]
    assert [each.choices[0].finish_reason for each in chunks][-3:] == [None, None, "stop"]
    reply = client.completions.create(**options)
    assert reply.choices[0].text == text[: text.index(stop)]
    assert last.usage == reply.usage and reply.usage.completion_tokens < 12


def test_replies_tell_of_truncation_and_of_the_limit(server, model):
    inputs = ["one", "word " * 50]
    choices = server.ask(COMPLETIONS, {"prompt": inputs})[1]["choices"]
    assert [(each["input_truncated"], each["finish_reason"]) for each in choices] == [
        (False, "length"),
        (True, "length"),
    ]
    (choice,) = server.ask(COMPLETIONS, {"prompt": {"text": "one"}, "choices": LABELS})[1]["choices"]
    assert (choice["text"], choice["finish_reason"]) == (model.generate("one", choices=LABELS), "stop")
    ids = model.preprocessor.inputs(["one"])[0]
    assert load.texts_of(server.ask(COMPLETIONS, {"prompt": ids})[1]) == [choices[0]["text"]]

    results = server.ask("/classify", {"inputs": inputs})[1]["results"]
    found = [[each["probabilities"][label] for label in model.labels] for each in results]
    np.testing.assert_allclose(found, model.classify(inputs), atol=1e-5)
    assert [each["input_truncated"] for each in results] == [False, True]
    targets = ["word " * 600, "no"]
    results = server.ask("/score", {"inputs": inputs, "targets": targets})[1]["results"]
    np.testing.assert_allclose([each["score"] for each in results], model.score(inputs, targets), rtol=1e-4)
    assert [each["target_truncated"] for each in results] == [True, False]


def test_an_empty_input_gets_an_empty_answer_and_each_prompt_its_n_choices(server, model):
    body = {"prompt": [" ", "one"], "n": 3, "num_beams": 3, "choices": ["no", "one"], "stop": ""}
    best, second = model.generate("one", num_beams=3, num_return_sequences=3, choices=["no", "one"])
    assert load.texts_of(server.ask(COMPLETIONS, body)[1]) == ["", "", "", best, second, second]
    assert load.texts_of(server.ask(COMPLETIONS, {"prompt": "", "stream": True})[1]) == [""]
    assert server.ask("/classify", {"inputs": ""})[1]["results"][0]["label"] == ""


def test_the_pages_python_runs(server, model, capsys):
    (code,) = pages.read("docs/server.md").blocks("python")
    exec(code.replace("localhost:8000", f"localhost:{server.port}").replace("t5-small", "tiny"), {})
    texts = model.generate("That is good.", num_beams=4), model.generate("The house is small.")
    assert capsys.readouterr().out == "\n".join(texts)


def test_openais_client_lists_the_model_and_reads_errors(client):
    assert [each.id for each in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]
    with pytest.raises(openai.NotFoundError, match="only the model 'tiny'"):
        client.completions.create(model="other", prompt="a")
    with pytest.raises(openai.BadRequestError) as error:
        client.completions.create(model="tiny", prompt="a", stream=True, extra_body={"regex": "[{]"})
    assert "'{'" in error.value.body["message"] and error.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (COMPLETIONS, {"prompt": "a" * 2**20}, 413, "1,048,576 bytes"),
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 2, "temperature": 1}, 400, "34 inputs.*32"),
        (COMPLETIONS, {"prompt": "a", "max_tokens": 16001}, 400, "max_tokens.*16,000"),
        (COMPLETIONS, {"prompt": "a", "num_beams": 9}, 400, "num_beams.*8"),
        (COMPLETIONS, {"prompt": "a", "regex": "a" * 4097}, 400, "regex.*4,096"),
        (COMPLETIONS, {"prompt": "a", "json_schema": {"const": "a" * 4096}}, 400, "json_schema.*4,096"),
        (COMPLETIONS, {"prompt": "a", "bad_words": ["a"] * 257}, 400, "bad_words.*256"),
        (COMPLETIONS, {"prompt": [5] * 41}, 400, "41 token ids"),
        (COMPLETIONS, {"prompt": "a", "n": 2}, 400, "^n=2 needs"),
        (COMPLETIONS, {"prompt": "a", "logprobs": 0}, 400, "return_scores"),
        (COMPLETIONS, {"prompt": "a", "max_length": 3}, 400, "max_length.*no such field"),
        (COMPLETIONS, {"prompt": "a", "stop": "b", "choices": ["ab"]}, 400, "stop"),
        (COMPLETIONS, {"prompt": {"other": "a"}}, 400, "needs 'text'"),
        ("/classify", {"inputs": "a", "labels": ["no", "One"]}, 400, "nearest is 'one'"),
        ("/score", {"inputs": ["a", "b"], "targets": "c"}, 400, "2 inputs but 1"),
        (COMPLETIONS, {"prompt": [5] * 300_000 + [-1]}, 400, "prompt"),
        (COMPLETIONS, {"prompt": [dict.fromkeys(range(300))]}, 400, "256 keys"),
        (
            COMPLETIONS,
            {"prompt": "a", "regex": "".join(f"[a{chr(300 + n)}]" for n in range(65))},
            400,
            "64 different",
        ),
        ("/v1/chat/completions", {}, 404, "/v1/completions"),
        ("/nowhere", None, 404, "Not Found"),
    ],
)
def test_a_refusal_names_its_cause(server, path, body, status, cause):
    found, reply = server.ask(path, body)
    assert found == status and re.search(cause, reply["error"]["message"])


def test_a_page_in_a_browser_cannot_use_a_server_without_a_key(server):
    assert server.ask(COMPLETIONS, {"prompt": "a"}, Host="example.com")[0] == 403
    assert server.ask(COMPLETIONS, {"prompt": "a"}, **{"Content-Type": "text/plain"})[0] == 415


def test_long_requests_hold_up_no_short_one_and_leave_their_places_with_their_clients(server):
    many = {**ENDLESS, "prompt": ["a"] * 32}
    with contextlib.closing(server.send(COMPLETIONS, many)):
        server.wait_for("t5keras_running_inputs", 6)
        with contextlib.closing(server.send(COMPLETIONS, {**ENDLESS, "stream": True})):
            server.wait_for("t5keras_running_inputs", 7)
            assert (
                server.ask(COMPLETIONS, {"prompt": "b"})[0]
                == server.ask("/classify", {"inputs": "b"})[0]
                == 200
            )
            status, reply = server.ask(COMPLETIONS, {"prompt": ["b"] * 16})
            assert (status, reply["error"]["code"]) == (429, "queue_full")
        server.wait_for("t5keras_running_inputs", 6)
    server.wait_for("t5keras_queue_inputs", 0)
    assert server.metric("t5keras_running_inputs") == 0
    server.wait_for('t5keras_requests_total{route="/v1/completions",status="499"', 2)


def test_under_a_mixed_load_each_request_gets_the_answer_that_it_gets_alone(server):
    outcomes = load.mixed_load(
        server, load.requests_for(PROMPTS[:4], LABELS, 12), lambda count: count < 20, 12
    )
    assert outcomes.keys() == {"right", "refused", "dropped"}
    assert {server.ask(COMPLETIONS, body)[0] for body in load.MALFORMED} == {400}
    server.wait_for("t5keras_queue_inputs", 0)


def test_schemathesis_finds_no_fault(folder, model, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with load.Server("--model", folder, "--threads", 1, "--max-output-tokens", 16) as server:
        words = [
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            f"{checks},negative_data_rejection",
            "--seed",
            "0",
        ]
        words += ["--max-examples", "40", "--phases", "examples,fuzzing", "--generation-database", "none"]
        command = [sys.executable, "-m", "schemathesis.cli", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert server.metric('t5keras_requests_total{route="/v1/completions"') > 30


def test_a_stalled_client_loses_its_connection_and_a_slow_answer_does_not(folder, model):
    hasty = "from t5keras.cli import main; from t5keras.serving import limits\n"
    hasty += "limits.ARRIVAL_SECONDS = 1; main.main()"
    health, post = (f"{line} HTTP/1.1\r\nHost: localhost\r\n" for line in ("GET /health", "POST /score"))
    replies = {"": b"", post: b"", f"{health}\r\n": b"200", f"{post}Content-Length: 9\r\n\r\n{{": b"408"}
    flags = ["--model", folder, "--threads", 1, "--max-output-tokens", 16000]
    with load.Server(*flags, command=("-c", hasty, "serve")) as server:
        with contextlib.closing(server.send(COMPLETIONS, ENDLESS)):
            server.wait_for("t5keras_running_inputs", 1)
            for sent, status in replies.items():
                with socket.create_connection(("127.0.0.1", server.port), timeout=60) as raw:
                    raw.sendall(sent.encode())
                    assert raw.recv(999)[9:12] == status
                    raw.sendall(b"G" * (status == b"200"))  # It ends uvicorn's own wait for the next request.
                    while raw.recv(999):
                        pass
            assert server.metric('t5keras_requests_total{route="/v1/completions",status="499"') == 0
        assert len(server.log().splitlines()) == 1


def test_a_key_is_asked_for_and_sigterm_finishes_what_has_begun(folder, model):
    flags = ["--threads", 1, "--template", "{a} and {b}", "--name", "two/fields"]
    with load.Server("--model", folder, *flags, key="secret") as server:
        assert server.ask("/v1/models/two/fields", Host="example.com")[1]["template"] == "{a} and {b}"
        assert server.ask("/health", Authorization="") == (200, {"status": "ok"})
        for path in ("/metrics", "/v1/models"):
            assert server.ask(path, Authorization="Bearer sécret")[0] == 401
        assert '{"a": "...", "b": "..."}' in server.ask(COMPLETIONS, {"prompt": "a"})[1]["error"]["message"]

        body = {
            "prompt": {"a": "private \u4e2d", "b": 2},
            "max_tokens": 512,
            "min_new_tokens": 512,
            "stream": True,
        }
        reply = server.send(COMPLETIONS, body).getresponse()
        server.process.send_signal(signal.SIGTERM)
        *_, last, done = filter(None, reply.read().decode().split("\n\n"))
        assert (json.loads(last[6:])["choices"][0]["finish_reason"], done) == ("length", "data: [DONE]")
        assert server.process.wait(60) == 0
        assert server.log().splitlines() == [
            f"Serving two/fields at {server.url}. Try it at {server.url}/docs"
        ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--host 0.0.0.0", "T5KERAS_API_KEY"),
        ("--port {taken}", "in use"),
        ("--port 0 --max-queue 0", "--max-queue"),
        ("--port 0 --max-output-tokens 11", "default of 12"),
        ("--port 0 --max-beams 33", "--max-beams"),
        ("--port 0 --regex [{{]", "--regex|'{'"),
    ],
)
def test_a_server_that_could_not_work_does_not_start(folder, model, capsys, monkeypatch, flags, cause):
    monkeypatch.delenv("T5KERAS_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            main(["serve", "--model", str(folder), *flags.format(taken=taken.getsockname()[1]).split()]) == 2
        )
    assert re.search(cause, capsys.readouterr().err)
