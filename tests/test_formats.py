"""Real files, made and inspected by the ffmpeg command, which shares no build with PyAV."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import mutagen
import numpy as np
import pytest
import soundfile
from conftest import NOISY, snr, write
from mutagen.id3 import USLT
from scipy.signal import correlate

from tfr_cli.audio.reading import read_audio

with_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
UNCHANGED = ("--max-attenuation", "0")  # so that any difference is the file handling's
TITLE = "Café <b>1</b>"


def ffmpeg(*arguments):
    words = [word for part in arguments for word in (part.split() if isinstance(part, str) else map(str, part))]
    return subprocess.run(["ffmpeg", "-v", "error", *words], check=True, capture_output=True).stdout


def make(name, options="", *more):
    ffmpeg(["-i", NOISY], options, *more, [name])
    return Path(name)


def probe(path):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_format", "-show_streams", "-show_chapters", path]
    return json.loads(subprocess.check_output(command))


def tags(path):
    found = probe(path)
    return {k.lower(): v for part in (*found["streams"][:1], found["format"]) for k, v in part.get("tags", {}).items()}


def decode(path, options=""):
    return np.frombuffer(ffmpeg(["-i", path], options, "-ac 1 -f f32le -"), np.float32)


def lag(a, b):
    return correlate(b, a).argmax() - len(a) + 1


def cleaned(tfr, path, *options):
    assert tfr("enhance", path, *UNCHANGED, *options).err == ""
    return path.with_name(f"{path.stem}_enhanced{path.suffix}")


PLAIN = [
    (container, subtype)
    for container in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC", "NIST", "VOC", "IRCAM", "PAF", "MAT5")
    for subtype in soundfile.available_subtypes(container)
    if not subtype.startswith(("MPEG", "DWVW"))  # libsndfile cannot write these, or read them back
    if not (container == "VOC" and subtype.endswith("LAW"))  # each of its round trips adds a sample
]


@pytest.mark.parametrize(("container", "subtype"), PLAIN)
def test_what_libsndfile_writes_comes_back_in_kind(tfr, noisy, container, subtype):
    source = write("in.snd", noisy[24000:48000:6], 8000, subtype, format=container)
    before, after = soundfile.info(source), soundfile.info(output := cleaned(tfr, source))
    assert [after.format, after.subtype, after.samplerate, after.frames] == [container, subtype, 8000, before.frames]
    exact = subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ALAC", "ULAW", "ALAW"))
    assert snr(*(soundfile.read(path, before.frames)[0] for path in (source, output))) > (80 if exact else 8)


@with_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", "-c:a pcm_s24le -ac 2"),
        ("a.wav", "-c:a pcm_u8"),
        ("a.wav", "-c:a pcm_mulaw -ar 8000"),
        ("a.wav", "-c:a pcm_f32le -af aformat=channel_layouts=5.1(side)"),
        ("a.flac", "-sample_fmt s32 -ar 96000"),
        ("a.flac", "-af aformat=channel_layouts=5.1"),
        ("a.aiff", "-c:a pcm_s24be"),
        ("a.mp3", "-b:a 128k -ar 44100 -ac 2"),
        ("a.mp3", "-q:a 4"),
        ("a.mp3", "-b:a 32k -ar 16000"),
        ("a.m4a", "-b:a 96k -ar 44100"),
        ("a.m4a", "-c:a alac"),
        ("a.aac", "-b:a 96k -write_id3v2 1"),
        ("a.ogg", "-q:a 4 -ac 2"),
        ("a.ogg", "-q:a 4 -af aformat=channel_layouts=5.1"),
        ("a.opus", "-b:a 48k"),
        ("a.wma", "-b:a 96k -ar 44100"),
        ("a.wma", "-b:a 32k -ar 16000"),
        ("a.mka", "-c:a flac"),
        ("a.webm", "-c:a libopus"),
    ],
)
def test_output_is_in_kind_aligned_and_tagged(tfr, name, options):
    source = make(name, options, ["-metadata", f"title={TITLE}"])
    output = cleaned(tfr, source)
    before, after = probe(source), probe(output)
    keys = ("codec_name", "sample_rate", "channels", "channel_layout", "sample_fmt", "bits_per_raw_sample")
    assert [after["streams"][0].get(key) for key in keys] == [before["streams"][0].get(key) for key in keys]
    assert after["format"]["format_name"] == before["format"]["format_name"]
    assert output.stat().st_size == pytest.approx(source.stat().st_size, rel=0.35)
    assert tags(output)["title"] == TITLE
    heard, got = decode(source), decode(output)
    assert (lag(heard, got), len(got)) == (0, len(heard))
    assert snr(heard, got) > 10


@with_ffmpeg
def test_a_tag_that_is_not_utf8_keeps_its_bytes(tfr):
    source, title = make("a.wav", "-metadata title=Cafe-noir"), "Café-noir".encode("cp1252")
    source.write_bytes(source.read_bytes().replace(b"Cafe-noir", title))
    assert title in cleaned(tfr, source).read_bytes()


@with_ffmpeg
@pytest.mark.parametrize(
    "extension", ["flac", "aiff", "caf", "w64", "au", "mp3", "ogg", "opus", "m4a", "aac", "mp2", "ac3", "wma", "mka"]
)
def test_conversion_stays_aligned(tfr, noisy, extension):
    tfr("enhance", NOISY, "-o", "out", "--format", extension, *UNCHANGED)
    got = decode(f"out/noisy.{extension}")
    assert lag(noisy, got) == 0
    assert 0 <= len(got) - len(noisy) < 2048


@with_ffmpeg
@pytest.mark.parametrize(("name", "converted"), [("a.mp3", "b.flac"), ("a.flac", "b.ogg"), ("a.m4a", "b.opus")])
def test_cover_art_survives(tfr, name, converted):
    ffmpeg("-f lavfi -i testsrc=s=64x64 -frames 1 cover.png")
    output = cleaned(tfr, make(name, "-i cover.png -map 0 -map 1 -c:v copy -disposition:v attached_pic"))
    tfr("enhance", name, "-o", converted)
    for path in (output, converted, cleaned(tfr, Path(converted))):
        assert ffmpeg(["-i", path], "-map 0:v -c copy -f image2pipe -") == Path("cover.png").read_bytes()


@with_ffmpeg
@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("a.mp3", "USLT::eng", USLT(text="words", lang="eng")),
        ("a.m4a", "----:com.apple.iTunes:MOOD", [b"calm"]),
        ("a.flac", "artist", ["Ann", "Bo"]),
        ("a.ogg", "artist", ["Ann", "Bo"]),
    ],
)
def test_tags_that_ffmpeg_has_no_name_for_survive(tfr, name, key, value):
    tagged = mutagen.File(make(name))
    tagged[key] = value
    tagged.save()
    assert mutagen.File(cleaned(tfr, Path(name)))[key] == mutagen.File(name)[key]


def test_narrow_opus_keeps_its_rate(tfr, noisy):
    source = write("a.opus", noisy[::3], 16000, "OPUS", format="OGG")
    (before, _), (after, rate) = soundfile.read(source), soundfile.read(cleaned(tfr, source))
    assert (rate, len(after), lag(before, after)) == (16000, len(before), 0)


@with_ffmpeg
def test_m4a_keeps_its_exact_length(tfr, noisy):
    tfr("enhance", NOISY, "-o", "a.m4a")
    assert len(read_audio(cleaned(tfr, Path("a.m4a")))[0]) == pytest.approx(
        len(noisy), abs=48
    )  # it counts milliseconds


@with_ffmpeg
def test_broadcast_metadata_survives(tfr):
    fields = "time_reference=172800000 originator=Recorder description=Take3 origination_date=2020-01-02"
    source = make("a.wav", "-write_bext 1", *(f"-metadata {field}" for field in fields.split()))
    data = source.read_bytes() + b"iXML" + struct.pack("<I", 10) + b"<BWFXML/>\n"
    source.write_bytes(data[:4] + struct.pack("<I", len(data) - 8) + data[8:])
    output = cleaned(tfr, source)
    assert tags(output)["time_reference"] == "172800000"
    start, new = data.index(b"bext"), output.read_bytes()
    assert data[start + 8 : start + 354] in new
    assert b"<BWFXML/>" in new


@with_ffmpeg
@pytest.mark.parametrize(
    ("name", "codecs"),
    [
        ("v.mp4", "-c:v libx264 -c:a aac -c:s mov_text"),
        ("v.mov", "-c:v mpeg4 -c:a pcm_s16le -c:s mov_text -timecode 01:00:00:00"),
        ("v.mkv", "-c:v libx264 -c:a libvorbis -c:s srt"),
        ("v.mkv", "-c:v libx264 -c:a aac -c:s ass"),
        ("v.webm", "-c:v libvpx -c:a libopus -c:s webvtt"),
    ],
)
def test_video_keeps_picture_subtitles_chapters_and_sync(tfr, name, codecs):
    Path("s.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    Path("c.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=2000\ntitle=One\n")
    inputs = "-f lavfi -i testsrc=s=64x64:d=5 -itsoffset 0.5", ["-i", NOISY], "-i s.srt -i c.txt", ["-i", NOISY]
    ffmpeg(*inputs, "-map 0 -map 1 -map 4 -map 2 -map_chapters 3 -metadata:s:a:1 language=deu", codecs, name)
    output = cleaned(tfr, Path(name))

    def outline(path):
        found = probe(path)
        streams = [(s.get("codec_name"), s.get("tags", {}).get("language"), s["disposition"]) for s in found["streams"]]
        return streams, [(c["start_time"], c["end_time"], c["tags"]) for c in found["chapters"]]

    assert outline(output) == outline(name)
    for copied in ("-map 0:v -c copy -f framemd5 -", "-map 0:s -f srt -"):
        assert ffmpeg(["-copyts", "-i", output], copied) == ffmpeg(["-copyts", "-i", name], copied)
    for track in (0, 1):
        on_the_clock = f"-copyts -map 0:a:{track} -af aresample=async=1:first_pts=0:min_hard_comp=0.001"
        assert abs(lag(decode(name, on_the_clock), decode(output, on_the_clock))) <= 48  # Matroska counts milliseconds


@with_ffmpeg
def test_a_gap_in_a_videos_audio_keeps_what_follows_in_sync(tfr):
    make("v.mkv", "-f lavfi -i testsrc=s=64x64:d=5 -af aselect=not(between(t\\,1\\,2)) -c:a flac -frame_size 1024")
    on_the_clock = "-af aresample=async=1:first_pts=0"
    before, after = decode("v.mkv", on_the_clock), decode(cleaned(tfr, Path("v.mkv")), on_the_clock)
    assert abs(lag(before[120000:], after[120000:])) <= 48


@with_ffmpeg
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.aiff", "a.mka", "a.ogg", "a.opus", "a.au", "a.w64"])
def test_a_truncated_file_is_cleaned_as_far_as_it_goes(tfr, noisy, name):
    data = make(name).read_bytes()
    Path(name).write_bytes(data[: len(data) * 6 // 10])
    assert "truncated" in tfr("enhance", name, "-o", "out.wav").err
    assert 0.25 < soundfile.info("out.wav").frames / len(noisy) < 0.7


@with_ffmpeg
def test_a_misnamed_file_keeps_its_real_format(tfr):
    assert probe(cleaned(tfr, make("a.mp3").rename("a.wav")))["format"]["format_name"] == "mp3"


@pytest.mark.parametrize("stated", [0, 4000, 0x7FFFF000, 0xFFFFFFFF])
def test_an_unfinished_header_loses_nothing(tfr, noisy, stated):
    data = NOISY.read_bytes()
    riff_size, data_size = (struct.pack("<I", min(size, 0xFFFFFFFF)) for size in (stated + 36, stated))
    Path("a.wav").write_bytes(data[:4] + riff_size + data[8:40] + data_size + data[44:])
    np.testing.assert_array_equal(soundfile.read(cleaned(tfr, Path("a.wav")), dtype="float32")[0], noisy)


@pytest.mark.parametrize("length", [0, 1])
@pytest.mark.parametrize("name", ["a.wav", "a.aiff"])
def test_next_to_no_samples(tfr, name, length):
    assert soundfile.info(cleaned(tfr, write(name, np.full((length, 2), 0.5)))).frames == length


@pytest.mark.parametrize("output", ["out.flac", "out.aiff", "out.wav"])
def test_loud_floats_stay_loud_and_integers_clip(tfr, noisy, output):
    tfr("enhance", write("a.wav", noisy * 8, subtype="FLOAT"), "-o", output, *UNCHANGED)
    expected = (noisy * 8).clip(-1, 1) if output == "out.flac" else noisy * 8
    np.testing.assert_allclose(read_audio(Path(output))[0][:, 0], expected, atol=1e-4)


def test_non_finite_samples_are_reported(tfr):
    assert "2 samples" in tfr("enhance", write("a.wav", [0.1, np.nan, np.inf], subtype="FLOAT")).err
    assert np.isfinite(soundfile.read("a_enhanced.wav")[0]).all()


@pytest.mark.parametrize(
    ("rate", "channels", "output", "message"),
    [
        (4000, 1, "b.wav", "8000 to 384000 Hz"),
        (768000, 1, "b.wav", "8000 to 384000 Hz"),
        (8000, 33, "b.wav", "1 to 32"),
        (44100, 1, "b.opus", "never resamples"),
        (48000, 6, "b.mp3", "channel"),
    ],
)
def test_limits_are_named(tfr, tmp_path, rate, channels, output, message):
    assert message in tfr("enhance", write("a.wav", np.zeros((99, channels)), rate), "-o", output, status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


def test_a_playlist_is_not_followed(tfr):
    shutil.copy(NOISY, "private.wav")
    Path("a.mp3").write_text("ffconcat version 1.0\nfile private.wav\n")
    assert "not audio" in tfr("enhance", "a.mp3", status=1).err
