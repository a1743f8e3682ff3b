"""Limits and refusals, each tried with a harmless file made here."""

import struct
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.core.archives import MAX_MEMBERS
from menura.core.files import replacing
from menura.core.paths import checked_name, files_under, find_inside
from menura.core.tensor_files import decode_tensors, encode_tensors
from menura.voices.load import decode_voice
from support.sounds import copy_sample, silence, vowel, write
from support.standins import save, save_zip, snapshot, tiny_rvc_voice


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_calls_a_function_is_refused_unrun(zipped, tmp_path):
    content = tiny_rvc_voice() | {"info": Calls(Path.mkdir, tmp_path / "ran")}
    torch.save(content, tmp_path / "v.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(MenuraError, match="asks to run Python code"):
        menura.load_voice(tmp_path / "v.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("constructor", [bytearray, torch.FloatTensor])
def test_a_pickle_cannot_ask_for_memory(constructor, tmp_path):
    with pytest.raises(MenuraError, match="asks to run Python code"):
        menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice() | {"info": Calls(constructor, 1000)}))


def test_fields_that_are_not_text_are_not_printed(tmp_path):
    fields = dict.fromkeys(["info", "author", "embedder_model", "vocoder", "sr"], [["nested"]] * 2)
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice() | fields))
    assert (voice.info.note, voice.info.inputs.content[0].encoder) == ("", "custom")


def test_an_old_pytorch_opens_no_pickle(tmp_path, monkeypatch):
    path = save(tmp_path / "v.pth", tiny_rvc_voice())
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1+cu124"))
    with pytest.raises(MenuraError, match="Update PyTorch"):
        menura.load_voice(path)


def test_a_small_file_cannot_declare_a_huge_network(tmp_path, quick_voice_path):
    content = tiny_rvc_voice()
    content["weight"]["emb_g.weight"] = torch.zeros(1, 1).expand(2**24, 4)
    with pytest.raises(MenuraError, match="declares more values than it holds"):
        menura.load_voice(save(tmp_path / "v.pth", content))
    content["weight"]["emb_g.weight"] = torch.zeros(1, 1).expand(2**36, 4)
    with pytest.raises(MenuraError, match="more than the limit"):
        menura.load_voice(save(tmp_path / "v.pth", content))
    tensors, metadata = decode_tensors(quick_voice_path.read_bytes(), "v")
    for change in ({"width": 2**24}, {"blocks": 10**9}, {"bands": 10**9}, {"sample_rate": 10**12}, {"width": -1}):
        networks = {"synthesizer": metadata["networks"]["synthesizer"] | change}
        with pytest.raises(MenuraError, match="is damaged"):
            decode_voice(encode_tensors(tensors, metadata | {"networks": networks}), "v")


@pytest.mark.slow
def test_zips_past_the_limits_are_refused_unread(tmp_path):
    crowded = save_zip(
        tmp_path / "crowded.zip", dict.fromkeys(map(str, range(MAX_MEMBERS + 1)), b""), zipfile.ZIP_STORED
    )
    filler = save_zip(tmp_path / "filler.zip", {"v.pth": bytes(80 * 2**20)})
    with zipfile.ZipFile(tmp_path / "huge.zip", "w") as archive:
        archive.writestr("v.pth", b"")
        archive.getinfo("v.pth").file_size = 2**40
    for path, words in ((crowded, "50,001 files"), (filler, "200 times its size"), (tmp_path / "huge.zip", "1024 GiB")):
        with pytest.raises(MenuraError, match=words):
            menura.load_voice(path)
        with pytest.raises(MenuraError, match=words):
            menura.prepare(path, tmp_path / "set")
    with pytest.raises(MenuraError, match="200 times its size"):
        menura.load_voice(filler.rename(tmp_path / "filler.pth"))


def test_a_zips_member_names_never_reach_the_disk(tmp_path):
    data = (copy_sample(tmp_path / "in", [1]) / "01.ogg").read_bytes()
    archive = save_zip(tmp_path / "in/takes.zip", {"../../escaped.ogg": data})
    before = snapshot(tmp_path)
    dataset = menura.prepare(archive, tmp_path / "a/b/set")
    assert all(path.is_relative_to(dataset.folder) for path in snapshot(tmp_path).keys() - before.keys())


@pytest.mark.parametrize("rate", [10, 1_000_000])
def test_impossible_rates_are_refused(rate, tmp_path):
    with pytest.raises(MenuraError, match=f"sample rate of {rate} Hz"):
        read_sound(write(tmp_path / "take.wav", vowel(0.1), rate))


def test_a_duration_past_the_limit_is_refused_from_the_header(tmp_path):
    path = write(tmp_path / "take.flac", vowel(0.5))
    data = path.read_bytes()
    path.write_bytes(data[:22] + struct.pack(">I", 5 * 3600 * 16_000) + data[26:])
    with pytest.raises(MenuraError, match="the limit is 4 hours"):
        read_sound(path)


def test_a_duration_that_the_header_hides_is_refused_while_decoding(tmp_path, monkeypatch):
    path = write(tmp_path / "take.flac", silence(10))
    data = path.read_bytes()
    path.write_bytes(data[:22] + struct.pack(">I", 16_000) + data[26:])
    monkeypatch.setattr("menura.audio.sound.MAX_HOURS", 5 / 3600)
    with pytest.raises(MenuraError, match="too long"):
        read_sound(path)


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.wav", vowel(1))
    (tmp_path / "take.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(MenuraError, match="not audio"):
        read_sound(tmp_path / "take.wav")


@pytest.mark.parametrize(
    "text",
    ["..", "../outside", "a/../../outside", "a\\..\\..\\outside", "a/.. ", "{outside}", "{root}/../outside",
     "C:\\Users", "C:file", "\\\\server\\share", "NUL", "a/con.wav", "COM1 .txt", "a\0b"],
)  # fmt: skip
def test_paths_cannot_leave_their_folders(text, tmp_path):
    (tmp_path / "root/a").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    text = text.format(root=tmp_path / "root", outside=tmp_path / "outside")
    with pytest.raises(MenuraError, match=r"leads outside.*Register it"):
        find_inside([tmp_path / "root"], text, "Register it.")


@pytest.mark.parametrize(
    "text", ["my takes/é", "my takes\\é\\", ' "my takes/é" ', "./my takes/é", '"{root}/my takes/é"']
)
def test_paths_as_people_paste_them(text, tmp_path):
    (tmp_path / "second/my takes/é").mkdir(parents=True)
    roots = [tmp_path / "first", tmp_path / "second"]
    assert find_inside(roots, text.format(root=roots[1]), "") == tmp_path / "second/my takes/é"
    assert find_inside(roots, "x" * 5000, "") is None


def test_the_owners_links_work_and_a_loop_of_them_ends(tmp_path):
    copy_sample(tmp_path / "elsewhere", [1])
    (tmp_path / "root").mkdir()
    try:
        (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    except OSError:
        pytest.skip("this user may not make links")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "root", target_is_directory=True)
    found = find_inside([tmp_path / "root"], "linked", "")
    assert list(files_under(found)) == [tmp_path / "root/linked/01.ogg"]


@pytest.mark.parametrize(
    "name", ["", " ", "..", "a/b", "a\\b", "C:", "nul", "Aux.txt", "end.", "a\nb", "<b>", "x" * 81]
)
def test_names_that_are_not_one_plain_file_are_refused(name):
    with pytest.raises(MenuraError, match="Use a plain name"):
        checked_name(name)


def test_ordinary_names_in_any_script_pass():
    names = ["Zoë's voice (v2)", "初音", "console", "=1+1"]
    assert list(map(checked_name, names)) == names


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "kept").write_bytes(b"old")
    with pytest.raises(MenuraError, match=r"No space left.*disk has room"), replacing(tmp_path / "kept") as stream:
        stream.write(b"half")
        raise OSError(28, "No space left on device")
    assert snapshot(tmp_path) == {tmp_path / "kept": b"old"}


@pytest.mark.parametrize(("platform", "cure"), [("win32", "LongPathsEnabled"), ("linux", "disk has room")])
def test_a_path_that_is_too_long_gets_its_own_cure_on_windows(platform, cure, tmp_path, monkeypatch):
    monkeypatch.setattr("menura.core.files.sys", SimpleNamespace(platform=platform))
    with pytest.raises(MenuraError, match=cure), replacing(tmp_path / ("n" * 300) / "file.wav"):
        pass
