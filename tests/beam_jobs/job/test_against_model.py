"""Any sequence of arrivals, edits, runs, deletions and crashes, against a dict from file to content."""

import itertools
import shutil
import tempfile
from contextlib import nullcontext

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from shardwright.format.folder import Folder
from tests.beam_jobs.job.faults import dying_at
from tests.beam_jobs.job.nightly import (
    Nightly,
    assert_figures_are_those_of,
    ids_of,
    litter,
    stored_ids,
    succeed,
    write_source,
)

MOMENTS = st.none() | st.sampled_from(range(40))
FLAGS = st.sampled_from(
    [(), ("--overwrite",), ("--drop-gone",), ("--overwrite", "--drop-gone"), ("--rebuild", "--drop-gone")]
)


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.job = Nightly(tempfile.mkdtemp())
        self.job.use_recipe(weights={"label": "y"}, output={"statistics": True, "samples_per_shard": 4})
        self.job.flags.append("--split=train=0.5,test=0.5")
        self.numbers = itertools.count(1)
        self.on_disk = {}  # The number of each file's content, by its name.
        self.converted = {}
        self.deleted = set()  # Samples.
        self.names_out = set()  # Files of which all samples are deleted.
        self.name_of = {}  # By the number of the content.
        self.splits = {}  # By sample.

    def teardown(self):
        shutil.rmtree(self.job.base)

    @initialize()
    def first_file(self):
        self.add("m")
        self.add_and_run((), None)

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

    @rule(flags=FLAGS, moment=MOMENTS)
    def run(self, flags, moment):
        expected, versions = self.expected(flags), self.versions()
        with self.maybe_dying_at(moment):
            code, _, error = self.job.attempt(*flags)
        assert code == (1 if expected is None else 0), error
        if self.versions() != versions:
            self.converted = expected
        assert (
            moment is not None or expected is None or (self.converted, litter(self.job.out)) == (expected, [])
        )

    @rule(flags=FLAGS, moment=MOMENTS)
    def add_and_run(self, flags, moment):
        self.add("m")
        self.run(flags, moment)

    @precondition(lambda self: len(self.converted) > 1)
    @rule(data=st.data(), whole=st.booleans(), moment=MOMENTS)
    def delete(self, data, whole, moment):
        name = data.draw(st.sampled_from(sorted(self.converted)))
        ids = [id for id in ids_of(self.converted[name]) if id not in self.deleted]
        going = ids if whole else ids[::2]
        if self.upkeep(moment, "delete", f"--source={name}" if whole else f"--where=id in {going}"):
            self.deleted.update(going)
            if going == ids:
                self.names_out.add(name)
                del self.converted[name]

    @precondition(lambda self: self.converted)
    @rule(
        words=st.sampled_from([("compact",), ("expire", "--keep=1"), ("expire", "--keep=2")]), moment=MOMENTS
    )
    def tidy(self, words, moment):
        self.upkeep(moment, *words)

    @precondition(lambda self: len(self.converted) > 1)
    @rule(data=st.data())
    def delete_and_undo(self, data):
        version = self.versions()[-1]
        succeed("delete", self.job.out, "--source", data.draw(st.sampled_from(sorted(self.converted))))
        succeed("rollback", self.job.out, "--to", version)

    @invariant()
    def each_sample_is_there_once_in_its_first_split_and_counted(self):
        stored = stored_ids(self.job.out) if self.versions() else {}
        expected = set(ids_of(*self.converted.values())) - self.deleted
        assert sorted(itertools.chain(*stored.values())) == sorted(expected)
        assert all(self.splits.setdefault(id, split) == split for split in stored for id in stored[split])
        if stored:
            assert_figures_are_those_of(self.job.out, stored)

    def upkeep(self, moment, name, *flags):
        """Run a command, and tell whether it has committed."""
        versions = self.versions()
        with self.maybe_dying_at(moment):
            succeed(name, self.job.out, *flags)
        return self.versions()[-1] != versions[-1]

    def maybe_dying_at(self, moment):
        return nullcontext() if moment is None else dying_at(moment, self.job.out)

    def versions(self):
        return Folder.at(str(self.job.out)).versions()

    def write(self, name, number):
        write_source(self.job.raw / name, number)
        self.on_disk[name], self.name_of[number] = number, name

    def expected(self, flags):
        """What is converted after a run with these flags, or None if it is refused."""
        wanted = {name: number for name, number in self.on_disk.items() if name not in self.names_out}
        gone = self.converted.keys() - wanted.keys()
        edited = any(wanted.get(name, number) != number for name, number in self.converted.items())
        may_rebuild, drops = not {"--overwrite", "--rebuild"}.isdisjoint(flags), "--drop-gone" in flags
        # Rows that were deleted from a file cannot be found in other content.
        cut = {self.name_of[id // 100]: id // 100 for id in self.deleted}
        if any(wanted.get(name, number) != number for name, number in cut.items()):
            return None
        if (edited and not may_rebuild) or (gone and "--rebuild" in flags and not drops):
            return None
        if drops and gone and gone == self.converted.keys() and not (may_rebuild and wanted):
            return None
        return wanted if drops else self.converted | wanted


TestNights = Nights.TestCase
TestNights.settings = settings(max_examples=10, stateful_step_count=18)
