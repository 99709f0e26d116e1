"""Any sequence of arrivals, edits, runs and crashes, against a model: a dict from file to content."""

import itertools
import shutil
import tempfile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from shardwright.format.folder import Folder
from tests.beam_jobs.job.faults import dying_at
from tests.beam_jobs.job.nightly import Nightly, ids_of, litter, stored_ids, write_source

MOMENTS = st.sampled_from(range(40))


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.job = Nightly(tempfile.mkdtemp())
        self.job.flags = ["--split=train=0.5,test=0.5", "--samples-per-shard=8"]
        self.numbers = itertools.count(1)
        self.on_disk = {}  # The number of each file's content, by its name.
        self.converted = {}
        self.splits = {}  # By sample.

    def teardown(self):
        shutil.rmtree(self.job.base)

    @initialize()
    def first_file(self):
        self.add("m")

    @rule(letter=st.sampled_from("amz"))
    def add(self, letter):
        number = next(self.numbers)
        self.write(f"{letter}{number}.npz", number)

    @rule(data=st.data())
    def edit(self, data):
        self.write(data.draw(st.sampled_from(sorted(self.on_disk))), next(self.numbers))

    @precondition(lambda self: len(self.on_disk) > 1)
    @rule(data=st.data())
    def remove(self, data):
        name = data.draw(st.sampled_from(sorted(self.on_disk)))
        (self.job.raw / name).unlink()
        del self.on_disk[name]

    @rule(flags=st.sampled_from([(), ("--overwrite",), ("--overwrite", "--drop-gone")]))
    def run(self, flags):
        expected = self.expected(flags)
        code, _, error = self.job.attempt(*flags)
        assert code == (1 if expected is None else 0), error
        if expected is not None:
            self.converted = expected
            assert litter(self.job.out) == []

    @rule(flags=st.sampled_from([("--overwrite",), ("--overwrite", "--drop-gone")]), moment=MOMENTS)
    def add_and_crash(self, flags, moment):
        self.add("m")
        versions = Folder.at(str(self.job.out)).versions()
        with dying_at(moment, self.job.out):
            self.job.attempt(*flags)
        if Folder.at(str(self.job.out)).versions() != versions:
            self.converted = self.expected(flags)

    @invariant()
    def each_sample_is_there_once_and_in_its_first_split(self):
        stored = stored_ids(self.job.out) if Folder.find(str(self.job.out)) else {}
        assert sorted(itertools.chain(*stored.values())) == sorted(ids_of(*self.converted.values()))
        for split, ids in stored.items():
            assert all(self.splits.setdefault(id, split) == split for id in ids)

    def write(self, name, number):
        write_source(self.job.raw / name, number)
        self.on_disk[name] = number

    def expected(self, flags):
        """What is converted after a run with these flags, or None if it is refused."""
        gone = self.converted.keys() - self.on_disk.keys()
        changed = any(self.on_disk.get(name, number) != number for name, number in self.converted.items())
        if "--drop-gone" in flags:
            return dict(self.on_disk)
        if changed and (gone or "--overwrite" not in flags):
            return None
        return self.converted | self.on_disk


TestNights = Nights.TestCase
TestNights.settings = settings(max_examples=8, stateful_step_count=14)
