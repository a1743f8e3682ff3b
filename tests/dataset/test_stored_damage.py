"""What Menura stored and the disk then spoiled is made again where it can be, and otherwise named."""

import shutil

import pytest

import menura
from menura import Dataset, MenuraError
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings


def spoil(path):
    """One bit of a late value, which leaves the file's size and layout as they were."""
    data = bytearray(before := path.read_bytes())
    data[len(data) * 7 // 8 // 4 * 4] ^= 1
    path.write_bytes(data)
    return before


@pytest.fixture
def own(dataset, tmp_path):
    return Dataset.open(shutil.copytree(dataset.folder, tmp_path / "dataset"))


def test_a_damaged_clip_is_named_before_training_and_prepared_again(own, dataset, run, host):
    clip = own.folder / f"clips/{own.recordings[0].clips[0].id}.wav"
    before = spoil(clip)
    with pytest.raises(MenuraError, match=f"{clip.name} is missing or damaged. Prepare"):
        run(dataset=own)
    assert prepare(host, dataset.folder.parent / "recordings", (), own.folder, PrepareSettings()).version == own.version
    assert clip.read_bytes() == before


@pytest.mark.slow
def test_damaged_features_are_made_again(own, run, host):
    shutil.rmtree(own.folder / "features", ignore_errors=True)
    run("first", dataset=own)
    files = [min(folder.glob("*.safetensors")) for folder in (own.folder / "features").iterdir()]
    for file in files:
        spoil(file)
    spoiled = {file: file.read_bytes() for file in files}
    run("second", dataset=own)
    assert host.said("were damaged, and are made again") and len(spoiled) > 1
    assert all(file.read_bytes() != data for file, data in spoiled.items())


def test_a_damaged_voice_is_named(quick_voice_path, tmp_path):
    spoil(copy := shutil.copy(quick_voice_path, tmp_path / "mine.safetensors"))
    with pytest.raises(MenuraError, match=r"mine\.safetensors is cut short or damaged"):
        menura.load_voice(copy)


def test_a_damaged_version_is_named(own):
    path = own.folder / f"versions/{own.version}.json"
    path.write_text(path.read_text().replace("false", "true", 1))
    with pytest.raises(MenuraError, match="is damaged"):
        Dataset.open(own.folder)
