"""Each reader against real files where there are any, and against files in its layout."""

import gzip
import io
import shutil
import tarfile

import av
import numpy as np
import pytest
from scipy.io import wavfile

from mfl_base.errors import InputError
from tests.support import shared
from workloads.datasets import crema_d, hapt, iemocap, mnist, spoken_digits
from workloads.datasets.sources import find
from workloads.datasets.text import word_sequences


def unpacked(relative, folder):
    with tarfile.open(shared(relative)) as archive:
        for member in archive:
            if member.isfile():
                put(folder / member.name, archive.extractfile(member).read())
    return folder


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def tone(rate_hz=16_000, channels=1, kind=np.int16):
    turns = np.outer(np.arange(rate_hz) / rate_hz, np.geomspace(50, 7500, 45))
    wave = 0.02 * np.sin(2 * np.pi * turns).sum(axis=1)
    scale = 1 if kind is np.float32 else np.iinfo(kind).max
    file = io.BytesIO()
    wavfile.write(file, rate_hz, np.tile(wave[:, None] * scale, channels).astype(kind))
    return file.getvalue()


def same(left, right):
    return left.keys() == right.keys() and all(np.array_equal(left[k], right[k]) for k in left)


@pytest.fixture(scope="module")
def digits():
    return mnist.read([shared("data/mnist")])


def test_mnist_has_its_published_counts(digits):
    assert digits["image"].shape == (70_000, 1, 28, 28)
    counts = np.bincount(digits["label"][digits["is_test"]])
    assert counts.tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_mnist_unzipped_under_a_browsers_names_is_the_same_until_cut_short(digits, tmp_path):
    for file in shared("data/mnist").glob("*.gz"):
        put(tmp_path / file.stem.replace("-idx", ".idx"), gzip.decompress(file.read_bytes()))
    assert same(mnist.read([tmp_path]), digits)
    labels = tmp_path / "t10k-labels.idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"t10k-labels\.idx1-ubyte is not a whole IDX"):
        mnist.read([tmp_path])
    labels.unlink()
    with pytest.raises(InputError, match="lacks t10k-labels"):
        mnist.read([tmp_path])


def test_no_recording_or_image_is_on_both_sides_of_the_split(digits):
    numbered = digits | {"image": np.arange(70_000)}
    pairs = spoken_digits.read([shared("data/fsdd/recordings.tar.gz")], numbered)
    assert pairs["audio"].shape == (3000, 24, 13)
    assert pairs["is_test"].sum() == 300
    assert len(set(pairs["image"])) == 3000
    assert np.array_equal(digits["label"][pairs["image"]], pairs["label"])
    assert np.array_equal(digits["is_test"][pairs["image"]], pairs["is_test"])


def test_hapt_windows_and_checksum_equal_the_reference():
    ours = hapt.read([shared("data/hapt/raw-sample.tar.gz")])
    reference = dict(np.load(shared("data/hapt/hapt.npz")))
    held = reference["subject"] <= 2
    assert all(np.array_equal(ours[name], reference[name][held]) for name in reference)
    assert hapt.checksum(reference) == hapt.WINDOWS_SHA256


def test_hapt_from_windows_in_a_zip_is_the_same_until_a_file_is_short(tmp_path):
    folder = unpacked("data/hapt/raw-sample.tar.gz", tmp_path / "a b")
    clean = hapt.read([folder])
    labels = folder / "RawData/labels.txt"
    put(labels, "\ufeff" + labels.read_text().replace("\n", "\r\n\r\n"))
    zipped = shutil.make_archive(tmp_path / "hapt", "zip", folder)
    assert same(hapt.read([tmp_path / zipped]), clean)
    put(folder / "RawData/gyro_exp02_user01.txt", "0 0 0\n")
    with pytest.raises(InputError, match="experiment 2 "):
        hapt.read([folder])


def test_crema_d_mfccs_equal_the_reference_and_audio_alone_is_said():
    said, archive = [], shared("data/crema-d/wav-sample.tar.gz")
    ours = crema_d.read([archive], said.append)
    listed = shared("data/crema-d/SentenceFilenames.csv").read_text().split()[1:]
    names = sorted(line.split(",")[1].strip('"') for line in listed)
    held = {found.name[1] for found in find([archive], r"(\w+)\.wav", "")} | {"1040_ITH_SAD_XX"}
    rows = [row for row, name in enumerate(names) if name in held]
    assert len(rows) == 48
    for name, reference in np.load(shared("data/crema-d/crema-d.npz")).items():
        np.testing.assert_allclose(1.0 * ours[name], 1.0 * reference[rows], rtol=2e-3, atol=1e-3)
    assert "image" not in ours
    assert "audio alone" in said[0]


def test_a_git_lfs_stub_is_named_as_one():
    with pytest.raises(InputError, match=r"1001_DFA_ANG_XX\.wav is a Git LFS stub"):
        crema_d.read([shared("data/crema-d/lfs-stub")], print)


def test_crema_d_takes_the_middle_frame_of_real_video_and_leaves_out_faulty_clips(tmp_path):
    videos = sorted(unpacked("data/ravdess/video-sample.tar", tmp_path / "raw").rglob("*.mp4"))
    release = tmp_path / "CREMA-D"
    clips = {
        "1040_ITH_SAD_XX": videos[0].read_bytes(),
        "1064_IEO_DIS_MD": videos[1].read_bytes(),
        "1076_MTI_NEU_XX": b"FLV",
    }
    for clip, video in clips.items():
        put(release / f"VideoFlash/{clip}.flv", video)
        put(release / f"AudioWAV/{clip.replace('SAD_XX', 'SAD_X')}.wav", tone())
    said = []
    ours = crema_d.read([release], said.append)
    assert ours["subject"].tolist() == [1040]
    assert ": 2 (" in said[0]
    with av.open(str(videos[0])) as container:
        frames = [
            frame.reformat(114, 64, "rgb24", interpolation="AREA").to_ndarray()[:, 25:89]
            for frame in container.decode(video=0)
        ]
    assert np.array_equal(ours["image"][0].transpose(1, 2, 0), frames[len(frames) // 2])


def test_crema_d_reads_flash_video(tmp_path):
    put(tmp_path / "1001_DFA_ANG_XX.wav", tone())
    with av.open(str(tmp_path / "1001_DFA_ANG_XX.flv"), "w") as container:
        video = container.add_stream("flv", rate=30, width=480, height=360)
        for grey in range(0, 250, 10):
            frame = av.VideoFrame.from_ndarray(np.full((360, 480, 3), grey, np.uint8))
            container.mux(video.encode(frame))
        container.mux(video.encode())
    assert crema_d.read([tmp_path], print)["image"].mean() == pytest.approx(120, abs=4)


def test_other_wav_formats_give_the_same_features_and_a_cut_file_is_refused(tmp_path):
    forms = [tone(), tone(48_000, channels=2), tone(kind=np.int32), tone(kind=np.float32)]
    for actor, content in enumerate(forms, 1001):
        put(tmp_path / f"{actor}_dfa_ang_xx.WAV", content)
    audio = crema_d.read([tmp_path], print)["audio"][:, 2:25]
    assert np.abs(audio - audio[0]).mean(axis=(1, 2)).max() < 0.15  # the resampler rolls off
    for length in (0, 20, 40, 1000):
        put(tmp_path / "1001_dfa_ang_xx.WAV", tone()[:length])
        with pytest.raises(InputError, match="not a whole WAV"):
            crema_d.read([tmp_path], print)


@pytest.fixture
def release(tmp_path):
    turns = {"F000": "neu", "M000": "exc", "F001": "xxx", "M001": "fru"}
    for dialog in ("Ses01F_impro01", "Ses05M_script01_1b"):
        session = tmp_path / f"IEMOCAP_full_release/Session{dialog[4]}"
        labels = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]"]
        lines = ["M: Hm.", f"{dialog}_FXX0 [001.0-002.0]: [BREATHING]"]
        for turn, code in turns.items():
            labels += [f"[1.0 - 3.5]\t{dialog}_{turn}\t{code}\t[3.0, 2.5, 2.5]", "C-E2:\tAnger;"]
            lines.append(f"{dialog}_{turn} [001.0000-003.5000]: [LAUGHTER] It's {code}.")
            put(session / f"sentences/wav/{dialog}/{dialog}_{turn}.wav", tone())
        put(session / f"dialog/EmoEvaluation/{dialog}.txt", "\n".join(labels))
        put(session / f"dialog/transcriptions/{dialog}.txt", "\r\n".join(lines))
        for stray in ("EmoEvaluation/._{}.txt", "EmoEvaluation/Attribute/{}.txt", "wav/{}.wav"):
            put(session / "dialog" / stray.format(dialog), b"\0\5")
    return tmp_path


def test_iemocap_drops_disputed_turns_and_finds_the_speaker(release, tmp_path_factory):
    ours = iemocap.read([release], print)
    emotions = ["neutral", "excitement", "frustration"]
    assert ours["class_names"][ours["label"]].tolist() == emotions * 2
    assert ours["subject"].tolist() == [1, 2, 2, 9, 10, 10]
    assert ours["is_test"].tolist() == [False] * 3 + [True] * 3
    assert ours["text"].any(axis=2).sum(axis=1).tolist() == [3] * 6
    packed = tmp_path_factory.mktemp("packed")
    shutil.make_archive(packed / "IEMOCAP", "gztar", release)
    assert same(iemocap.read([packed], print), ours)


def test_iemocap_in_four_classes_counts_what_it_leaves_out(release):
    next(release.rglob("Ses01F_impro01_F000.wav")).unlink()
    said = []
    ours = iemocap.read([release], said.append, four_classes=True)
    assert ours["class_names"][ours["label"]].tolist() == ["happiness", "neutral", "happiness"]
    assert said[0].endswith(": 1.")


def test_kindred_words_are_near_and_a_file_of_vectors_is_used(tmp_path):
    happy, happier, table = word_sequences(["Happy", "happier", "table"], None)[:, -1]
    assert happy @ happier > 2 * abs(happy @ table)
    put(tmp_path / "vectors.txt", "happy 1 2\nsad 3 4\n")
    assert word_sequences(["so happy"], tmp_path / "vectors.txt")[0, -1].tolist() == [1, 2]
    with pytest.raises(InputError, match="none of the set's words"):
        word_sequences(["table"], tmp_path / "vectors.txt")


@pytest.mark.parametrize("name", ["cut.tar.gz", "cut.zip"])
def test_a_cut_archive_is_called_damaged(name, tmp_path):
    put(tmp_path / name, shared("data/hapt/raw-sample.tar.gz").read_bytes()[:50_000])
    with pytest.raises(InputError, match="damaged or cut short"):
        hapt.read([tmp_path / name])
