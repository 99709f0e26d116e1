import nibabel
import numpy as np
import pytest
import scipy.io

from shardwright.errors import ShardwrightError

LABELS = np.arange(6) % 2


def values(dataset, name):
    return np.array([sample[name] for sample in dataset.samples("train")])


@pytest.mark.parametrize("shape", [(4, 5, 3, 6), (5, 6)])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None]])
def test_matlab_samples_along_the_last_axis(tmp_path, run, shape, labels):
    stored = np.random.default_rng(0).random(shape)
    scipy.io.savemat(tmp_path / "a.mat", {"X": stored, "y": labels})
    dataset = run(tmp_path / "a.mat", weights={"label": "y"})
    np.testing.assert_array_equal(values(dataset, "X"), [stored[..., n] for n in range(6)])
    dataset = run(tmp_path / "a.mat", weights={"label": "y"}, features={"X": "X/transposed"})
    np.testing.assert_array_equal(values(dataset, "X"), stored.T)


def test_a_matlab_array_stays_as_it_is_if_another_has_the_samples(tmp_path, run):
    weights = np.arange(12.0).reshape(2, 6)
    scipy.io.savemat(tmp_path / "a.mat", {"X": np.ones((6, 2)), "W": weights, "y": LABELS})
    dataset = run(tmp_path / "a.mat", weights={"label": "y"}, features={"X": {}, "W": {"per": "file"}})
    np.testing.assert_array_equal(values(dataset, "W"), [weights] * 6)


@pytest.mark.parametrize(
    ("affine", "codes"), [(np.eye(4)[:, [2, 1, 0, 3]], "SAR"), (np.diag([-1, 1, 1, 1]), "LAS")]
)
def test_nifti_files_whose_axes_are_swapped_or_mirrored_stop(tmp_path, run, affine, codes):
    volume = np.zeros((4, 4, 4), "float32")
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / "a.nii")
    nibabel.Nifti1Image(volume + 1, np.diag([2, 2, 3, 1])).to_filename(tmp_path / "b.nii")
    assert run(tmp_path / "*.nii").count("train") == 2
    nibabel.Nifti1Image(volume + 2, affine).to_filename(tmp_path / "c.nii")
    with pytest.raises(ShardwrightError, match=rf"c\.nii.*has {codes} for orientation, and .* has RAS"):
        run(tmp_path / "*.nii")
    assert run(tmp_path / "*.nii", ignore_meaning=["data"]).count("train") == 3
