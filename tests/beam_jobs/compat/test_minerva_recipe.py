import gzip

import h5py

from tests.beam_jobs.compat.judge import RECIPES, shards


def test_the_recipe_gives_the_originals_records_in_files_that_the_examiner_finds(cli, reference):
    cli("convert minerva/*.hdf5 -o out --recipe", RECIPES / "minerva.yaml")
    ours = [record for shard in shards(reference / "out", "GZIP").values() for record in shard]
    original = [record for shard in shards(reference / "minerva", "GZIP").values() for record in shard]
    assert len(original) == 2 and all(record in ours for record in original)

    cli("compat examine --data_dir out --file_root hadmultkineimgs_ --compression gz")
    found = b"".join(gzip.decompress(path.read_bytes()) for path in reference.glob("temp_out*.txt.gz"))
    with h5py.File(next(reference.glob("minerva/*.hdf5"))) as file:
        assert sorted(map(int, found.split())) == file["event_data/eventids"][:, 0].tolist()
