"""Downloads through the real Hugging Face client, from a local server that implements its file endpoint."""

import gzip
import hashlib
import json
import re
import runpy
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import python
from huggingface_hub import constants

import zoo
from zoo.pretrained import hub
from zoo.pretrained.catalog import checkpoints

MAKER = runpy.run_path(str(Path(__file__).with_name("make_relatives.py")))
CASES = json.loads(gzip.decompress(MAKER["REFERENCES"].read_bytes()))
REPOSITORY = "owner/convnext_atto.d2_in1k"
FIRST_COMMIT, SECOND_COMMIT = "1" * 40, "2" * 40
README = b"---\ntags:\n- timm\nlicense: cc-by-nc-4.0\n---\nlicense: outside the front matter\n"
RATE_LIMITED = (429, {})


@dataclass
class HubState:
    commits: dict  # from a commit hash to the content of each file
    main_commit: str = FIRST_COMMIT
    failures: dict = field(default_factory=dict)  # from a file name to its next responses, as (status, headers)
    request_count: int = 0


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_file_headers()

    def do_GET(self):
        self.wfile.write(self.send_file_headers())

    def send_file_headers(self):
        """Send the status and the headers, and return the body."""
        state = self.server.state
        state.request_count += 1
        revision, file_name = self.path.split("/")[-2:]
        commit = state.main_commit if revision == "main" else revision
        body = b""
        if state.failures.get(file_name):
            status, headers = state.failures[file_name].pop(0)
        elif file_name in state.commits[commit]:
            body = state.commits[commit][file_name]
            status, headers = 200, {"ETag": hashlib.sha256(body).hexdigest()}
        else:
            status, headers = 404, {"X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for name, value in (headers | {"X-Repo-Commit": commit, "Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


@pytest.fixture
def hub_state(tmp_path, monkeypatch):
    """Serve one checkpoint, point the client at it with an empty cache, and skip the client's backoff delays."""
    directory = MAKER["write_checkpoint"](tmp_path / "checkpoint", CASES["convnext_atto"])
    files = {path.name: path.read_bytes() for path in directory.iterdir()} | {"README.md": README}
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.state = HubState({FIRST_COMMIT: files})
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub_cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        yield server.state
        server.shutdown()
        thread.join()


def test_finetuning_prints_the_license_and_records_it_with_the_revision(hub_state, photos, capsys):
    run = zoo.finetune(photos, base=REPOSITORY, size=32)
    assert run.accuracy > 0.9
    assert f"Weights {REPOSITORY}, license cc-by-nc-4.0" in capsys.readouterr().err
    assert run.card.base == {
        "model": "convnext_atto",
        "weights": REPOSITORY,
        "revision": FIRST_COMMIT,
        "licence": "cc-by-nc-4.0",
    }


def test_every_backbone_of_a_model_has_its_license_printed(capsys):
    hub.log_license({"weights": "owner/first", "licence": "mit", "with": [{"weights": "owner/second"}]})
    expected_lines = ["Weights owner/first, license mit", "Weights owner/second, license not stated"]
    assert capsys.readouterr().err.splitlines() == expected_lines


def test_rate_limited_requests_are_retried(hub_state):
    files = hub_state.commits[FIRST_COMMIT]
    hub_state.failures = {file_name: [RATE_LIMITED] * 3 for file_name in files}
    checkpoint = hub.find(REPOSITORY)
    assert checkpoint.tensors().read_bytes() == files["model.safetensors"]
    assert checkpoint.credit()["licence"] == "cc-by-nc-4.0"
    assert not any(hub_state.failures.values())


def test_a_timeout_too_large_for_poll_does_not_prevent_downloads(hub_state, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert hub.find(REPOSITORY).revision == FIRST_COMMIT


def test_a_persistent_rate_limit_is_reported_with_its_status(hub_state):
    hub_state.failures["config.json"] = [RATE_LIMITED] * 100
    with pytest.raises(zoo.ZooError, match="429 Too Many Requests"):
        hub.find(REPOSITORY)


def test_a_gated_repository_is_reported_with_the_server_message_and_the_remedy(hub_state):
    headers = {"X-Error-Code": "GatedRepo", "X-Error-Message": "Access to this model is restricted."}
    hub_state.failures["model.safetensors"] = [(401, headers)]
    with pytest.raises(zoo.ZooError, match=r"(?s)gated repo for url.*model is restricted.*hf auth login"):
        hub.find(REPOSITORY).tensors()


def test_a_failed_readme_download_is_reported_and_repeated_by_the_next_call(hub_state, capsys):
    hub_state.failures["README.md"] = [(503, {})] * 100
    assert hub.find(REPOSITORY).credit()["licence"] == "unknown"
    assert re.search(r"(?s)recorded as unknown.*503 Service Unavailable", capsys.readouterr().err)
    hub_state.failures.clear()
    assert hub.find(REPOSITORY).credit()["licence"] == "cc-by-nc-4.0"


def test_a_repository_without_a_readme_has_no_license_and_needs_no_second_request(hub_state):
    del hub_state.commits[FIRST_COMMIT]["README.md"]
    assert "licence" not in hub.find(REPOSITORY).credit()
    hub_state.request_count = 0
    assert "licence" not in hub.find(REPOSITORY).credit()
    assert hub_state.request_count == 0


def test_a_new_commit_changes_neither_the_weights_nor_the_cache(hub_state):
    checkpoint = hub.find(REPOSITORY)
    first_files = hub_state.commits[FIRST_COMMIT]
    hub_state.commits[SECOND_COMMIT] = first_files | {"model.safetensors": b"other weights"}
    hub_state.main_commit = SECOND_COMMIT
    assert checkpoint.tensors().read_bytes() == first_files["model.safetensors"]
    credit = checkpoint.credit()

    hub_state.request_count = 0
    cached_checkpoint = hub.find(REPOSITORY)
    assert cached_checkpoint.tensors() == checkpoint.tensors()
    assert cached_checkpoint.credit() == credit
    assert hub_state.request_count == 0


def test_catalog_weights_come_from_the_pinned_commit(hub_state):
    weights = checkpoints()["convnext_tiny"]
    config = CASES["convnext_atto"]["files"]["config.json"] | {"architecture": weights.architecture}
    hub_state.commits[weights.revision] = {"config.json": json.dumps(config).encode(), "model.safetensors": b"pinned"}
    for name in ("convnext_tiny", weights.repository):
        checkpoint = hub.find(name)
        assert checkpoint.tensors().read_bytes() == b"pinned"
        assert checkpoint.credit()["revision"] == weights.revision


def test_all_catalog_weights_are_pinned():
    for name, weights in checkpoints().items():
        assert re.fullmatch("[0-9a-f]{40}", weights.revision), name


@pytest.mark.parametrize(
    ("readme", "expected_license"),
    [
        (b"---\r\nlicense: 'mit'  # a comment\r\n---\r\n", "mit"),
        (b"---\nlicense: other\nlicense_name: Research Only 1.0\n---\n", "Research Only 1.0"),
        (b"---\nlicense: [mit, cc-by-nc-4.0]\n---\n", "mit, cc-by-nc-4.0"),
        (b"# No front matter\nlicense: mit\n", None),
        (b"---\nlicense: [unclosed\n---\n", "unknown"),
    ],
)
def test_the_license_is_read_from_the_yaml_front_matter(readme, expected_license):
    directory = MAKER["write_checkpoint"](Path("checkpoint"), CASES["convnext_atto"])
    (directory / "README.md").write_bytes(readme)
    assert hub.find(directory).credit().get("licence") == expected_license


def test_download_works_before_the_client_has_loaded_its_submodules(hub_state):
    code = f"from zoo.pretrained import hub; print(hub.find({REPOSITORY!r}).revision)"
    environment = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    environment |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    assert python(code, **environment).stdout.strip() == FIRST_COMMIT
