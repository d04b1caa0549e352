import json
import re

import pytest
import seqio

from t5keras.cli.main import main
from t5keras.registry.loading import load_tasks

TEAM = """
import seqio
from t5keras.tasks import DEFAULT_OUTPUT_FEATURES

def brevity(targets, predictions):
    return {}

source = seqio.TextLineDataSource({"train": "absent.txt"})
seqio.TaskRegistry.add("team_notes", source, DEFAULT_OUTPUT_FEATURES, metric_fns=[brevity])
"""


@pytest.fixture
def listing(capsys, monkeypatch):
    load_tasks()
    monkeypatch.setattr(seqio.TaskRegistry, "_REGISTRY", dict(seqio.TaskRegistry._REGISTRY))

    def run(*flags):
        assert main(["tasks", *flags]) == 0
        return capsys.readouterr().out

    return run


def test_the_table_has_names_prefixes_and_metrics(listing):
    rows = [re.split(r"  +", line) for line in listing().splitlines()]
    assert ["glue_mrpc_v002", "mrpc sentence1:", "f1, accuracy"] in rows
    assert ["wmt16_enro_v003", "translate English to Romanian:", "bleu"] in rows
    assert ["super_glue_wsc_v102_simple_train", "wsc:", "-"] in rows
    assert "glue_v002_proportional" in [row[0] for row in rows]


def test_the_listed_metrics_are_those_of_the_reference(listing, shared):
    tasks = json.loads(listing("--json"))["tasks"]
    for key, scores in json.loads((shared / "reference/scores.json").read_text()).items():
        assert tasks[key.partition(".")[0]]["metrics"] == list(scores)[1:]


def test_another_teams_task_is_listed_without_its_data(listing, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "listed_team.py").write_text(TEAM)
    tasks = json.loads(listing("--json", "--import", str(tmp_path / "listed_team.py")))["tasks"]
    assert tasks["team_notes"] == {"prefix": None, "metrics": ["brevity"]}
