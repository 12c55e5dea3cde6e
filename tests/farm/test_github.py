import json
import logging
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from farm.report import github_api
from farm.report.github import SUMMARY_LIMIT, publish, truncated
from tests.farm.mock_github import BOT, TOKEN, MockGitHub


@pytest.fixture
def github():
    with MockGitHub() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(github_api, "time", SimpleNamespace(sleep=slept.append, time=lambda: 1000))
    return slept


@pytest.fixture
def summary(tmp_path):
    return tmp_path / "summary.md"


@pytest.fixture
def post(github, summary, tmp_path):
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
    environment = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": github.url,
        "GITHUB_TOKEN": TOKEN,
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    return lambda text="report", key="check", **changed: publish(text, environment | changed, key)


def texts(github):
    return [comment["body"].rpartition("\n")[2] for comment in github.comments]


def test_nothing_happens_outside_actions(post, github, summary):
    assert post(GITHUB_ACTIONS="") == []
    assert not github.requests and not summary.exists()


@pytest.mark.parametrize("changed", [{"GITHUB_TOKEN": ""}, {"GITHUB_EVENT_PATH": "", "GITHUB_REF": "refs/heads/main"}])
def test_without_a_token_or_a_pull_request_there_is_only_the_summary(post, github, summary, changed):
    assert post("one", **changed) == post("two", **changed) == []
    assert summary.read_text().split() == ["one", "two"] and not github.requests


@pytest.mark.parametrize(("login", "named"), [(BOT, ""), ("a-person", ""), ("app[bot]", "app[bot]")])
def test_each_key_has_one_comment_on_whatever_page(post, github, login, named):
    github.login = login
    for _ in range(230):
        github.add("talk", "someone")
    for text, key in [("first", "a --> b"), ("other", "b"), ("second", "a --> b")]:
        assert post(text, key, FARM_GITHUB_LOGIN=named) == []
    assert texts(github)[230:] == ["second", "other"]


def test_only_its_own_comment_is_edited(post, github):
    post("old")
    body = github.comments.pop()["body"]
    github.add(body, "someone")
    github.add(body, "another[bot]")
    github.add(f"> {body}", BOT)
    assert post("new") == []
    assert texts(github) == ["old", "old", "old", "new"]


def test_a_comment_that_was_just_deleted_is_replaced(post, github):
    post("old")
    github.faults["PATCH"] = [(404, {}, "Not Found", False)]
    assert post("new") == [] and texts(github)[-1] == "new"


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (429, {"retry-after": 7, "x-ratelimit-remaining": 0, "x-ratelimit-reset": 1100}, "", 7),
        (403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}, "", 31),
        (403, {"retry-after": "nan"}, "You have exceeded a secondary rate limit", 60),
    ],
)
def test_rate_limits_are_waited_out(post, github, waits, status, headers, message, wait):
    github.faults["POST"] = [(status, headers, message, False)]
    assert post() == []
    assert (waits, texts(github)) == ([wait], ["report"])


def test_waiting_and_retrying_are_bounded(post, github, waits):
    github.faults["GET"] = [(429, {"retry-after": 3600}, "", False)]
    assert "rate limit" in post()[0] and not waits
    github.faults["GET"] = [(503, {}, "down", False)] * 50
    assert "503: down" in post()[0] and waits == [1, 2, 4]


@pytest.mark.parametrize("status", [502, None])
@pytest.mark.parametrize("stored", [True, False])
def test_a_post_without_an_answer_is_never_repeated(post, github, status, stored):
    github.faults["POST"] = [(status, {}, "", stored)]
    assert len(post()) == (not stored)
    assert github.requests.count("POST") == 1 and len(github.comments) == stored


def test_a_read_only_token_is_explained(post, github, summary, waits):
    github.faults["POST"] = [(403, {"x-ratelimit-remaining": 99}, "Resource not accessible by integration", False)]
    assert "pull-requests: write" in post()[0]
    assert "report" in summary.read_text() and not waits


@pytest.mark.parametrize("token", ["ghs_wrong", "ghs_wrong\nX: é"])
def test_the_token_is_never_shown(post, summary, caplog, token):
    caplog.set_level(logging.DEBUG)
    (message,) = post(f"log: {token}", GITHUB_TOKEN=token)
    assert "GITHUB_TOKEN" in message
    assert "ghs_wrong" not in message + caplog.text + summary.read_text()


def test_the_token_stays_with_its_origin(post, github):
    with MockGitHub() as other:
        github.faults["GET"] = [(307, {"Location": f"{other.url}/x"}, "", False)]
        assert "another server" in post()[0]
        github.link_origin = other.url
        for _ in range(101):
            github.add("talk", "someone")
        assert "another server" in post()[0]
        assert not other.requests and "POST" not in github.requests


def test_a_renamed_repository_is_followed(post, github):
    github.faults["POST"] = [(307, {"Location": "/repositories/1/issues/7/comments"}, "", False)]
    assert post() == [] and texts(github) == ["report"]


@pytest.mark.parametrize(
    "changed",
    [
        {"GITHUB_API_URL": "nonsense"},
        {"GITHUB_API_URL": "http://127.0.0.1:port"},
        {"GITHUB_REPOSITORY": "o/.."},
        {"GITHUB_REPOSITORY": "o/other"},
        {"GITHUB_STEP_SUMMARY": "."},
    ],
)
def test_a_bad_setting_is_one_message(post, changed):
    assert len(post(**changed)) == 1


def test_both_limits_are_kept(post, github, summary):
    summary.write_text("earlier\n" * 1000)
    (message,) = post("```\n" + "😀\ud800 log\n" * 200_000 + "```\n")
    assert "cut off" in message
    assert SUMMARY_LIMIT - 100 < summary.stat().st_size <= SUMMARY_LIMIT
    assert "log\n```\n\n*The rest is cut off" in github.comments[0]["body"]


def test_wherever_it_is_cut_the_notice_is_outside_and_quoted_text_inside():
    text = (
        "# T\n\n`@x <details>`\n\n<details><summary>s</summary>\n\n````c\n@x\n```\n    ````\n> ````\n@x é\n````\n\n"
        "</details>\n\n- a\n\n  ~~~\n  @x\n  ~~~\n\n> ```\n> @x\n> ```\n\n```a``` b\n\nthe end of it all\n"
    )
    for limit in range(3, len(text.encode())):
        cut = truncated(text, limit, "CUT")
        html = MarkdownIt().render(cut)
        assert len(cut.encode()) <= limit and html.endswith("<p>CUT</p>\n")
        assert html.count("<details>") == html.count("</details>")
        assert "<p>@x" not in html and "`@x" not in html
