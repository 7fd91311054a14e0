"""Writes against a store that fails, loses replies and has other writers."""

import itertools
import json
import re
import shutil
from dataclasses import replace
from datetime import timedelta
from functools import partial
from unittest.mock import patch

import pytest

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.storage.commit import Transaction, transaction
from arrowgraph.storage.location import Remote
from tests.datasets import assert_tidy, convert, rows
from tests.storage.mock_s3 import CHANGES, Request, error, mock_s3
from tests.storage.writes import WRITES, calls, first_files, visible

URI = "s3://bucket/d"
WITHDRAWING = ("upsert nodes", "upsert edges", "delete", "expire", "erase")


@pytest.fixture(scope="module")
def module_store(tmp_path_factory):
    with mock_s3(tmp_path_factory.mktemp("cache")) as store:
        yield store


@pytest.fixture
def s3(module_store):
    module_store.objects.clear()
    return module_store


def append(count):
    return convert(calls(1000 * count, count), URI, mode="append")


def offered(s3):
    """The edges that DeepGNN's engine would find."""
    return json.loads(s3.objects["d/meta.json"]).get("edge_count")


class AtStep:
    """Lets `act(request)` answer the chosen change. Of many alike ones, one counts as a step."""

    def __init__(self, step, act, only_conditional=False):
        self.step, self.act, self.only_conditional = step, act, only_conditional
        self.reached, self.seen, self.steps = False, [], itertools.count()

    def __call__(self, request):
        is_change = request.is_conditional or (
            request.operation in CHANGES and not self.only_conditional
        )
        if self.reached or not is_change or request.key.endswith("probe"):
            return request.land()
        place = re.search(r"journal|/files/|_versions|\.parquet|$", request.key)[0]
        self.seen.append(kind := (request.operation, place))
        is_step = self.seen.count(kind) == (1 if place in ("journal", "_versions") else 2)
        if not (request.is_conditional or is_step) or next(self.steps) < self.step:
            return request.land()
        self.reached = True
        return self.act(request)


class Rehearsed:
    """A write's states before and after, and its commit, which can be played again and again.

    Only the commit changes the store, and it takes a fraction of the time. `retry` is another
    writer's attempt at the same change.
    """

    def __init__(self, s3, kind, folder):
        self._s3, self._commits = s3, []
        self._start = {f"d/{name}": data for name, data in first_files(kind).items()}
        commit = Transaction._commit

        def recorded(work, *arguments, **more):
            kept = shutil.copytree(work.staging, folder / work.token)
            self._commits.append(partial(commit, replace(work, staging=kept), *arguments, **more))
            return commit(work, *arguments, **more)

        with patch.object(Transaction, "_commit", recorded):
            for _ in range(2):
                self.reset()
                self.old = visible(URI)
                WRITES[kind](URI)
        self.new = visible(URI)

    def reset(self):
        self._s3.objects.clear()
        self._s3.objects.update(self._start)

    def steps(self):
        for step in itertools.count():
            self.reset()
            yield step

    def commit(self):
        self._commits[0]()

    def retry(self):
        with transaction(Remote(URI), may_exist=True):
            self._commits[1]()


@pytest.fixture(scope="module", params=WRITES)
def write(request, module_store, tmp_path_factory):
    rehearsed = Rehearsed(module_store, request.param, tmp_path_factory.mktemp("staged"))
    rehearsed.kind = request.param
    return rehearsed


def failure_of(write):
    try:
        write()
    except ag.WriteError as failure:
        return failure
    return None


def refuse(status):
    def act(request):
        raise error(status)

    return act


gone = refuse(500)


def lose_reply(request):
    request.land()
    raise error(500)


def repeat(request):
    """As a client does after a timeout, when its first try had landed."""
    request.land()
    return request.land()


@pytest.mark.long
def test_a_store_that_goes_away_as_the_commit_lands(s3, write):
    new, landed = write.new, []
    write.reset()

    def answer(request):
        if request.is_commit and not landed:
            landed.append(request.land())
        return (gone if landed else Request.land)(request)

    with s3.answering(answer), pytest.raises(ag.UnknownOutcomeError):
        write.commit()
    assert visible(URI) == new
    ag.open(URI).vacuum()
    assert visible(URI) == new
    assert_tidy(URI)


@pytest.mark.long
def test_a_store_that_goes_away_at_any_step(s3, write):
    old, new, outcomes = write.old, write.new, []
    for step in write.steps():

        def last(request, step=step):
            """Conditional writes that land have tests of their own. Every second other one does."""
            return (gone if request.is_conditional or step % 2 else lose_reply)(request)

        fault = AtStep(step, last)
        with s3.answering(lambda request, f=fault: (gone if f.reached else f)(request)):
            failure = failure_of(write.commit)
        if not fault.reached:
            break
        found, said = visible(URI), str(failure or "is committed")
        outcomes.append("old" if found == old else "new")
        if "is committed" in said:
            assert found == new, step
            with transaction(Remote(URI), may_exist=True):
                pass
        else:
            assert found == old, step
            assert isinstance(failure, ag.UnknownOutcomeError) or "Nothing was committed" in said
            write.retry()
        assert visible(URI) == new, step
        assert_tidy(URI)
    assert outcomes == sorted(outcomes, reverse=True) and {*outcomes} == {"old", "new"}


def test_spoilt_conditional_writes_are_made_good(s3, capsys, write):
    for act in (refuse(409), refuse(500), lose_reply, repeat):
        write.reset()
        spoilt = set()

        def first_tries(request, act=act, spoilt=spoilt):
            is_first = request.is_conditional and (request.key, request.body) not in spoilt
            if not is_first or request.key.endswith("probe"):
                return request.land()
            spoilt.add((request.key, request.body))
            return act(request)

        with s3.answering(first_tries):
            write.commit()
        assert len(spoilt) >= 2 and "failed" not in capsys.readouterr().err
        assert visible(URI) == write.new
        assert offered(s3) == (None if write.kind in WITHDRAWING else ag.open(URI).num_edges)
        assert_tidy(URI)


@pytest.mark.long
def test_a_second_writer_at_any_step(s3, write):
    new, lost = write.new, []
    for step in write.steps():
        rivals = []

        def overtake(request, rivals=rivals):
            WRITES["migrate"](URI) if write.kind == "migrate" else append(7)
            rivals.append(visible(URI))
            return request.land()

        with s3.answering(fault := AtStep(step, overtake)):
            failure = failure_of(write.commit)
        if not fault.reached:
            break
        found = visible(URI)  # which shows the offered binaries to be whole
        assert found == rivals[0], step
        lost.append(failure is not None)
        if failure is None:
            assert {number: found[number] for number in new} == new and len(found) == len(new) + 1
        else:
            assert isinstance(failure, ag.ConcurrentWriteError)
        ag.open(URI).vacuum()
        assert_tidy(URI)
    assert lost == sorted(lost, reverse=True) and {*lost} == {True, False}


def test_after_409s_our_own_first_try_may_still_land(s3):
    append(20)
    held, deleted = [], []

    def busy(request):
        if request.is_commit:
            held.append(request)
            raise error(409)
        if held and request.operation == "DeleteObject":
            deleted.append(request.key)
        return request.land()

    with s3.answering(busy), pytest.raises(ag.UnknownOutcomeError, match="arrowgraph versions"):
        append(5)
    assert (ag.open(URI).num_edges, deleted) == (20, [])
    with transaction(Remote(URI), may_exist=True):  # another writer, who has nothing to commit
        pass
    undecided = dict(s3.objects)
    held[0].land()
    assert ag.open(URI).num_edges == 25
    ag.open(URI).verify()
    assert offered(s3) == 25

    s3.objects.clear()
    s3.objects.update(undecided)
    ag.open(URI).vacuum()  # before it deletes the uploads, it takes their commit's number
    with pytest.raises(type(error(412)), match="PreconditionFailed"):
        held[0].land()
    assert ag.open(URI).num_edges == 20
    assert_tidy(URI)


def test_a_version_whose_publication_failed_never_loses_its_binaries(s3, capsys):
    def no_root(request):
        return (
            refuse(500)(request)
            if request.key == "d/meta.json" and request.is_conditional
            else request.land()
        )

    with s3.answering(no_root):
        append(20)
        assert "is committed, as version 1" in capsys.readouterr().err
        with pytest.raises(ag.DatasetError, match="binaries are not up to date"):
            ag.open(URI).verify()
        with pytest.raises(ag.ArrowGraphError, match="Cannot reach"):
            append(5)
    assert append(5).num_edges == offered(s3) == 25
    ag.open(URI).verify()


def test_a_copy_that_lands_after_a_later_compaction_withdraws_the_binaries(s3):
    def stalled(request):
        if request.operation == "CopyObject" and request.key == "d/edge_0_0.index" and not rivals:
            rivals.append(request)
            append(5).compact(progress=False)
        return request.land()

    rivals = []
    with s3.answering(stalled):
        append(20)
    assert (ag.open(URI).num_edges, offered(s3)) == (25, None)
    ag.open(URI).verify()


@pytest.mark.parametrize("status", [409, 500])
def test_a_failed_probe_is_no_answer(s3, status):
    with (
        s3.answering(
            lambda request: refuse(status)(request) if request.is_conditional else request.land()
        ),
        pytest.raises(ag.WriteError, match="Nothing was committed"),
    ):
        append(3)
    assert s3.objects == {}


def test_a_store_that_says_it_has_no_conditions_can_be_written_once(s3):
    with s3.answering(
        lambda request: refuse(501)(request) if request.is_conditional else request.land()
    ):
        append(3).verify()
        with pytest.raises(ag.WriteError, match="no conditional writes"):
            append(3)


def test_an_append_is_the_first_thing_that_a_process_does(s3, monkeypatch):
    append(20)
    monkeypatch.setattr("arrowgraph.storage.connection._serving_remote_files", False)
    assert append(5).num_edges == 25


def test_training_outlives_its_credentials(s3):
    loader = DGDataLoader(append(30).graph(), batch_size=10)
    first, asked = [batch.eid.tolist() for batch in loader], []
    with s3.answering(lambda request: asked.append(request) or refuse(400)(request)):
        assert [batch.eid.tolist() for batch in loader] == first
    assert asked == []


def test_a_failed_clean_up_is_no_failed_write(s3, capsys):
    append(20)
    with s3.answering(
        lambda request: (
            refuse(500)(request) if request.operation == "DeleteObject" else request.land()
        )
    ):
        assert append(5).num_edges == offered(s3) == 25
        assert "is committed, as version 2" in (said := capsys.readouterr().err)
        assert "again" not in said.replace("then try again", "")
        assert append(1).num_edges == 26
    ag.open(URI).vacuum()
    assert_tidy(URI)


def test_a_writer_that_slept_through_a_vacuum_cannot_commit(s3):
    append(20)

    def overtake(request):
        for count in (1, 2):
            append(count).vacuum(timedelta(0))
        return request.land()

    with (
        s3.answering(AtStep(0, overtake, only_conditional=True)),
        pytest.raises(ag.ConcurrentWriteError),
    ):
        append(5)
    assert ag.open(URI).num_edges == 23
    assert_tidy(URI)


@pytest.mark.long
def test_more_files_than_one_listing_holds(s3):
    s3.objects |= {f"in/part={n}/e.csv": f"src,dst,type\n{n},0,{n}\n".encode() for n in range(1050)}
    dataset = convert("s3://bucket/in", URI)  # each type has an alias file
    assert len(s3.objects) > 2 * 1050
    assert rows(dataset, "SELECT src, part FROM edges") == [(n, n) for n in range(1050)]
    assert_tidy(URI)
    assert convert({"src": [0], "dst": [1]}, URI, mode="overwrite").num_edges == 1
    assert len(s3.objects) < 1100
    assert_tidy(URI)
