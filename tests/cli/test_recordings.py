"""Long audio, align, ranking and self-labelling, with tiny models that have learnt a language of tones."""

import array
import base64
import io
import json
import math
import os
import random
import re
import subprocess
import wave

import pytest
from conftest import saved_config
from tones import MODELS, RATE, say, sentence, write_audio, write_clips, write_lines


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def words_of(text):
    """No word has a letter twice, but the TDT now and then writes a long one so, also in one pass."""
    return re.sub(r"(\w)\1", r"\1", text).split()


def record(path, sentences, pause=0.8):
    """Returns where each sentence starts and ends."""
    rng, samples, places = random.Random(2), b"", []
    for text in sentences:
        start = len(samples)
        samples += say(f" {text} ", rng)
        places.append((start / 2 / RATE, len(samples) / 2 / RATE))
        samples += bytes(2 * int(pause * RATE))
    write_audio(path, samples)
    return places


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("tones"), 80, random.Random(7))


@pytest.fixture
def model():
    return MODELS / "hybrid.nemo"


@pytest.fixture(params=["rnnt", "ctc", "tdt"])
def head(request, model):
    if request.param == "tdt":
        return "--model", MODELS / "tdt.nemo"
    return "--model", model, f"decoder_type={request.param}"


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Long enough to be read in more than one window."""
    rng, path = random.Random(3), tmp_path_factory.mktemp("talk") / "talk.wav"
    sentences = [sentence(rng, 4) for _ in range(50)]
    return path, sentences, record(path, sentences)


def test_a_model_records_the_lengths_of_its_clips(asrtrain, train, corpus, tmp_path):
    model = train("trainer.max_steps=1").model
    seconds = sorted((path.stat().st_size - 44) / 2 / RATE for path in corpus.glob("train*.wav"))
    expected = pytest.approx({"median_seconds": seconds[6], "longest_seconds": seconds[-1]}, abs=0.011)
    assert saved_config(model)["trained_on"] == expected
    asrtrain("convert", "--model", model, "--output", tmp_path / "copy.nemo")
    assert saved_config(tmp_path / "copy.nemo")["trained_on"] == expected


def test_a_recording_gives_its_words_at_their_times(asrtrain, head, talk):
    path, sentences, places = talk
    line = json.loads(asrtrain("transcribe", *head, path, "--json").stdout)
    assert words_of(line["text"]) == " ".join(sentences).split()
    assert line["text"].split() == [word["word"] for word in line["words"]]
    for i, word in enumerate(line["words"]):
        assert places[i // 4][0] - 0.1 <= word["start"] <= word["end"] <= places[i // 4][1] + 0.1
    assert line["confidence"] == pytest.approx(sum(word["confidence"] for word in line["words"]) / 200, rel=1e-4)


def test_no_word_is_lost_or_doubled_where_there_is_no_pause(asrtrain, head, tmp_path):
    rng = random.Random(4)
    text = " ".join(sentence(rng, 1) if rng.random() < 0.7 else "ab ab" for _ in range(220))
    record(tmp_path / "run-on.wav", [text])
    for keys in (), ("chunk_secs=1.7",):
        assert words_of(asrtrain("transcribe", *head, tmp_path / "run-on.wav", *keys).stdout) == text.split()


def test_eval_scores_pieces_and_gives_a_loss_up_to_two_minutes(asrtrain, model, talk, tmp_path):
    path, sentences, places = talk
    whole = {"audio_filepath": str(path), "text": " ".join(sentences)}
    start = whole | {"duration": places[9][1], "text": " ".join(sentences[:10])}
    files = "--model", model, "--manifest", write_lines(tmp_path / "long.json", [start, whole, start])
    result = json.loads(asrtrain("eval", *files, "--json", "--output", tmp_path / "scored.json").stdout)
    asrtrain("eval", *files, "--output", tmp_path / "one-pass.json", "chunk_secs=60")
    losses = [
        [line["loss"] for line in json_lines((tmp_path / name).read_text())]
        for name in ("scored.json", "one-pass.json")
    ]
    assert result["wer"] == 0 and losses[0] == pytest.approx(losses[1]) and losses[0][1] is None
    assert result["loss"] == pytest.approx(losses[0][0])


def test_silence_of_any_length_gives_no_words(asrtrain, model, tmp_path):
    with open(tmp_path / "quiet.pcm", "wb") as file:
        file.truncate(2 * RATE * 400)
    assert asrtrain("transcribe", "--model", model, tmp_path / "quiet.pcm").stdout == "\n"
    with open(tmp_path / "quiet.pcm", "ab") as file:
        file.write(say(" cab de ", random.Random(1)))
    words = json.loads(asrtrain("transcribe", "--model", model, tmp_path / "quiet.pcm", "--json").stdout)["words"]
    assert [(word["word"], int(word["start"])) for word in words] == [("cab", 400), ("de", 400)]


def test_training_refuses_an_hour_and_names_align(train, tmp_path):
    with open(tmp_path / "hour.pcm", "wb") as file:
        file.truncate(2 * RATE * 3600)
    manifest = write_lines(tmp_path / "hour.json", [{"audio_filepath": "hour.pcm", "text": "ab"}])
    for keys in (), ("++model.train_ds.max_duration=20",):
        assert "asrtrain align" in train(f"model.train_ds.manifest_filepath={manifest}", *keys, status=3).stderr


@pytest.mark.parametrize(("suffix", "mark"), [("srt", ","), ("vtt", ".")])
def test_subtitles_have_a_cue_for_each_sentence(asrtrain, model, talk, tmp_path, suffix, mark):
    path, sentences, places = talk
    asrtrain("transcribe", "--model", model, path, "--output", tmp_path / f"talk.{suffix}")
    written = (tmp_path / f"talk.{suffix}").read_text()
    assert written == asrtrain("transcribe", "--model", model, path, "--format", suffix).stdout
    assert written.startswith("WEBVTT\n\n" if suffix == "vtt" else "1\n")
    time = rf"00:(\d\d):(\d\d)[{mark}](\d\d\d)"
    cues = re.findall(rf"{time} --> {time}\n(.+)\n\n", written)
    assert [cue[6] for cue in cues] == sentences
    for cue, (start, end) in zip(cues, places, strict=True):
        first, last = (60 * int(cue[i]) + int(cue[i + 1]) + int(cue[i + 2]) / 1000 for i in (0, 3))
        assert first == pytest.approx(start, abs=0.3) and end - 0.3 < last < end + 0.8


def test_a_folder_gives_a_file_for_each_and_spares_what_is_there(asrtrain, model, tmp_path):
    folder, rng = tmp_path / "calls", random.Random(1)
    texts = {"a.wav": "ab", "b.wav": "cab", "b.WAV": "de", "more/a.wav": "bed", ".hidden.wav": "ace"}
    for name, text in texts.items():
        write_audio(folder / name, say(f" {text} ", rng))
    (folder / "a.txt").write_text("mine")
    assert asrtrain("transcribe", "--model", model, folder).stdout.split() == ["ab", "de", "cab", "bed"]
    for _ in range(2):
        asrtrain("transcribe", "--model", model, folder, "--output", folder)
    written = {str(p.relative_to(folder)): p.read_text().strip() for p in folder.rglob("*.txt*")}
    assert written == {
        "a.txt": "ab",
        "b.wav.txt": "cab",
        "b.WAV.txt": "de",
        "more/a.txt": "bed",
        "a.txt.1.original": "mine",
    }
    alike = folder / "a.wav", folder / "more/a.wav"
    assert (
        "both be written"
        in asrtrain("transcribe", "--model", model, *alike, "--output", tmp_path / "o", status=2).stderr
    )
    assert "--output FOLDER" in asrtrain("transcribe", "--model", model, folder, "--format", "srt", status=2).stderr
    assert (
        "would overwrite" in asrtrain("transcribe", "--model", model, alike[0], "--output", alike[0], status=2).stderr
    )


def test_standard_input_may_be_a_pipe(model, talk):
    command = os.environ["ASRTRAIN"], "transcribe", "--model", model, "-"
    result = subprocess.run(command, input=talk[0].read_bytes(), capture_output=True, check=True)
    assert result.stdout.decode().split() == " ".join(talk[1]).split()


def test_bad_files_cost_only_their_own_transcripts(asrtrain, model, clips, talk, tmp_path):
    good = json_lines(clips.read_text())
    (tmp_path / "page.wav").write_text("<html>")
    for name, seconds in ("short.wav", 1), ("long.wav", 20):  # a NaN shows only when it is read
        header = bytearray(write_audio(tmp_path / name, bytes(4 * RATE * seconds)).read_bytes()[:44])
        header[20], header[32], header[34] = 3, 4, 32
        (tmp_path / name).write_bytes(header + array.array("f", [0.1, math.nan] * (RATE * seconds // 2)).tobytes())
    bad = [
        {"audio_filepath": str(tmp_path / name), "text": ""} for name in ("page.wav", "short.wav", "long.wav", "no.wav")
    ]
    lines = [bad[0], *good[:3], bad[1], *good[3:], bad[2], good[0], bad[3]]
    manifest = "--manifest", write_lines(tmp_path / "some.json", lines)
    for inputs in [line["audio_filepath"] for line in lines], manifest:
        result = asrtrain("transcribe", "--model", model, *inputs, status=3)
        assert [text.strip() for text in result.stdout.splitlines()] == [line["text"] for line in lines]
        assert all(line["audio_filepath"] in result.stderr for line in bad) and "4 of 85 inputs" in result.stderr
    asrtrain("transcribe", "--model", model, *manifest, "--output", tmp_path / "out.json", status=3)
    assert len(json_lines((tmp_path / "out.json").read_text())) == 81


def test_the_surest_passages_make_a_training_manifest(asrtrain, model, talk, train, tmp_path):
    path, sentences, _ = talk
    command = "transcribe", "--model", model, path
    every = json_lines(asrtrain(*command, "--keep", 100).stdout)
    assert " ".join(line["text"] for line in every) == " ".join(sentences) and len(every) > 25
    least = sorted(line["confidence"] for line in every)[len(every) // 2]
    asrtrain(*command, "--keep", 50, "--output", tmp_path / "labels.json")
    assert json_lines((tmp_path / "labels.json").read_text()) == [line for line in every if line["confidence"] >= least]
    assert asrtrain(*command, "--min-confidence", least).stdout == (tmp_path / "labels.json").read_text()
    assert (
        json.loads(asrtrain("eval", "--model", model, "--manifest", tmp_path / "labels.json", "--json").stdout)["wer"]
        == 0
    )
    train(f"model.train_ds.manifest_filepath={tmp_path / 'labels.json'}", "trainer.max_steps=1")


def align(asrtrain, head, folder, lines, **options):
    files = "--manifest", write_lines(folder / "long.json", lines), "--output", folder / "clips.json"
    listed = json_lines(asrtrain("align", *head, *files, "--json", **options).stdout)
    return json_lines((folder / "clips.json").read_text()), listed


def assert_clips_hold_their_words(clips, texts, places):
    for clip in clips:
        start, end = clip["offset"], clip["offset"] + clip["duration"]
        inside = [i for i, place in enumerate(places) if min(end, place[1]) - max(start, place[0]) > 0.2]
        assert clip["text"] == " ".join(texts[i] for i in inside) == " ".join(word["word"] for word in clip["words"])
        times = [word[edge] for word in clip["words"] for edge in ("start", "end")]
        assert times[::2] == sorted(times[::2]) and 0 <= times[0] < 0.4 and 0 <= clip["duration"] - times[-1] < 0.5


@pytest.mark.parametrize("as_cues", [False, True])
def test_align_leaves_out_what_does_not_match(asrtrain, head, talk, tmp_path, as_cues):
    path, sentences, places = talk
    texts = [text.capitalize().replace(" ", ", ", 1) + "." for text in sentences]
    unwritten, unspoken = {*range(6), 20, 35}, "ace bed cab dace be ced bace de"
    texts[30] = texts[30].replace(",", " 1990")
    texts[40] = sentence(random.Random(9), 4)
    cues = [(places[i][0] + 2, texts[i]) for i in range(50) if i not in unwritten] + [(places[10][0] + 2.5, unspoken)]
    lines = [{"audio_filepath": str(path), "offset": at, "duration": 2, "text": text} for at, text in cues]
    if not as_cues:
        lines = [{"audio_filepath": str(path), "text": "\n".join(text for _, text in sorted(cues))}]
    clips, listed = align(asrtrain, head, tmp_path, lines)
    assert_clips_hold_their_words(clips, texts, places)
    kept = {i for i in range(50) if any(texts[i] in clip["text"] for clip in clips)}
    assert not kept & (unwritten | {30, 40}) and len(kept) >= 39
    assert listed[0]["cause"] == "speech that has no text" and listed[0]["duration"] == pytest.approx(
        places[5][1], abs=0.2
    )
    if as_cues:  # each gap is reported at the cue before it
        gaps = {entry["line"] for entry in listed if entry["cause"] == "speech that has no text"}
        assert gaps >= {1, 20 - 6, 35 - 7}
    left = " ".join(entry.get("text", "") for entry in listed)
    assert unspoken in left and "1990" in left
    assert sum(len(clip["words"]) for clip in clips) + len(left.split()) == sum(len(text.split()) for _, text in cues)


def test_a_great_loss_of_words_gets_a_warning_after_the_list(model, talk, tmp_path):
    unspoken = [sentence(random.Random(i), 4) + "." for i in range(40)]
    line = {"audio_filepath": str(talk[0]), "text": " ".join(talk[1] + unspoken)}
    files = "--manifest", write_lines(tmp_path / "long.json", [line]), "--output", tmp_path / "clips.json"
    command = os.environ["ASRTRAIN"], "align", "--model", model, *files
    *listed, summary, warning, fix = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).splitlines()
    assert "text that was not heard" in listed[-1] and summary.startswith("wrote ")
    assert "% of the words were left out" in warning and "train the model for longer" in fix


def test_align_counts_the_words_of_each_recording(asrtrain, model, talk, tmp_path):
    copy = tmp_path / f"copy{talk[0].suffix}"
    copy.write_bytes(talk[0].read_bytes())
    texts = {talk[0]: " ".join(talk[1]), copy: " ".join(talk[1][:9])}
    lines = [{"audio_filepath": str(path), "text": text} for path, text in texts.items()]
    files = "--manifest", write_lines(tmp_path / "long.json", lines), "--output", tmp_path / "clips.json"
    stderr = asrtrain("align", "--model", model, *files).stderr
    clips = json_lines((tmp_path / "clips.json").read_text())
    for path, text in texts.items():
        kept = sum(len(clip["words"]) for clip in clips if clip["audio_filepath"].endswith(path.name))
        assert kept and f"{path.name}: kept {kept} of {len(text.split())} words" in stderr


def test_the_score_is_the_loss_for_each_token(asrtrain, model, talk, tmp_path):
    line = {"audio_filepath": str(talk[0]), "text": " ".join(talk[1]), "lang": "en", "channel_selector": 0}
    clips, listed = align(asrtrain, ("--model", model), tmp_path, [line])
    asrtrain("eval", "--model", model, "--manifest", tmp_path / "clips.json", "--output", tmp_path / "scored.json")
    assert not listed and all((clip["lang"], clip["channel_selector"]) == ("en", 0) for clip in clips)
    for clip in json_lines((tmp_path / "scored.json").read_text()):
        assert clip["score"] == pytest.approx(math.exp(-clip["loss"] / len(clip["text"])), abs=2e-3)


def test_align_cuts_speech_that_has_no_pause(asrtrain, model, tmp_path):
    text = sentence(random.Random(5), 120)
    record(tmp_path / "run-on.wav", [text])
    clips, listed = align(asrtrain, ("--model", model), tmp_path, [{"audio_filepath": "run-on.wav", "text": text}])
    assert not listed and len(clips) > 1 and max(clip["duration"] for clip in clips) <= 20
    heard = asrtrain("transcribe", "--model", model, "--manifest", tmp_path / "clips.json").stdout
    assert [line.strip() for line in heard.splitlines()] == [clip["text"] for clip in clips]


def test_align_keeps_no_clip_with_the_sound_of_words_that_it_left_out(asrtrain, model, tmp_path):
    rng = random.Random(5)
    texts = [sentence(rng, 4) for _ in range(8)]
    sounds = [say(f" {text} ", rng) for text in texts]
    texts[3] += " ace bed cab dace"  # mumbled: the model hears nothing in this hum
    sounds[3] += array.array("h", (int(3000 * math.sin(2 * math.pi * 100 * i / RATE)) for i in range(RATE))).tobytes()
    path = write_audio(tmp_path / "mumbled.wav", bytes(2 * RATE).join(sounds))
    clips, _ = align(asrtrain, ("--model", model), tmp_path, [{"audio_filepath": str(path), "text": " ".join(texts)}])
    assert [clip["text"] for clip in clips] == texts[:3] + texts[4:]


def test_align_takes_a_text_of_one_word(asrtrain, test_data, tmp_path):
    folder = test_data / "speech/an4/audio/train/fash"
    texts = {"an251-fash-b.flac": "yes", "an253-fash-b.flac": "go", "an254-fash-b.flac": "help"}  # the last says "yes"
    lines = [{"audio_filepath": str(folder / name), "text": text} for name, text in texts.items()]
    clips, _ = align(asrtrain, ("--model", test_data / "pretrained/an4_conformer_transducer.nemo"), tmp_path, lines)
    assert [clip["text"] for clip in clips] == ["yes", "go"]


def test_align_goes_on_past_a_bad_recording_and_refuses_a_foreign_text(asrtrain, model, talk, tmp_path):
    good = {"audio_filepath": str(talk[0]), "duration": talk[2][4][1], "text": " ".join(talk[1][:5])}
    clips, _ = align(
        asrtrain, ("--model", model), tmp_path, [{"audio_filepath": "no.wav", "text": "ab"}, good], status=3
    )
    assert " ".join(clip["text"] for clip in clips) == good["text"]
    assert (
        align(asrtrain, ("--model", model), tmp_path, [good | {"text": "한국어"}], status=3)[0] == clips
    )  # not replaced


def test_ranking_finds_swapped_and_shortened_texts(asrtrain, head, clips, tmp_path):
    lines = json_lines(clips.read_text())
    swapped, short, headless = [i for i, line in enumerate(lines) if line["text"].count(" ") == 3][:3]
    lines[swapped]["text"] = lines[short]["text"]
    lines[short]["text"] = lines[short]["text"].rsplit(" ", 2)[0]
    lines[headless]["text"] = lines[headless]["text"].split(" ", 2)[2]
    command = "check", *head, "--manifest", write_lines(tmp_path / "spoilt.json", lines), "--rank"
    result = json.loads(asrtrain(*command, "--json", "--output", tmp_path / "clean.json").stdout)
    assert sorted(result["suspect_lines"][:3]) == [swapped + 1, short + 1, headless + 1]
    assert sorted(result["suspect_lines"]) == list(range(1, 81)) and result["lines_to_drop"] == 3
    assert json_lines((tmp_path / "clean.json").read_text()) == [
        line for i, line in enumerate(lines) if i not in (swapped, short, headless)
    ]


def test_the_page_holds_the_audio_of_the_worst(asrtrain, model, clips, tmp_path):
    lines = json_lines(clips.read_text())[:9]
    lines[4] = {"audio_filepath": "<b>&.wav", "text": "de de de de de"}
    samples = say(" cab ", random.Random(1))
    write_audio(tmp_path / "<b>&.wav", samples)
    command = "check", "--model", model, "--manifest", write_lines(tmp_path / "some.json", lines)
    assert "some.json:5: misfit" in asrtrain(*command, "--rank", "--report", tmp_path / "page.html", "--drop", 2).stdout
    page = (tmp_path / "page.html").read_text()
    with wave.open(io.BytesIO(base64.b64decode(re.search(r'src="data:audio/wav;base64,(.*?)"', page)[1]))) as first:
        assert (first.getframerate(), first.readframes(1 << 20)) == (RATE, samples)
    assert "media-src data:" in page and "<b>&" not in page and page.count("left out<") == 2
    assert "with --rank" in asrtrain(*command, "--drop", 2, status=2).stderr
    assert "would overwrite" in asrtrain(*command, "--rank", "--output", tmp_path / "some.json", status=2).stderr


def test_missing_folders_are_made(asrtrain, model, tmp_path):
    write_audio(tmp_path / "in/a.wav", say(" cab de ", random.Random(1)))
    manifest = write_lines(tmp_path / "a.json", [{"audio_filepath": "in/a.wav", "text": "cab de"}])
    for command in (
        ("transcribe", "in", "--output", "1/x"),
        ("transcribe", "in/a.wav", "--output", "2/x"),
        ("align", "--manifest", manifest, "--output", "3/x"),
        ("check", "--manifest", manifest, "--rank", "--output", "4/x", "--report", "5/x"),
    ):
        asrtrain(*command, "--model", model, cwd=tmp_path)
    assert all("cab de" in (tmp_path / name).read_text() for name in ("1/x/a.txt", "2/x", "3/x", "4/x", "5/x"))
    rank = "check", "--model", model, "--manifest", manifest, "--rank", "--output"
    for outputs in ("6/../a.json",), ("7/x", "--report", "7/../7/x"):
        assert "would overwrite" in asrtrain(*rank, *outputs, cwd=tmp_path, status=2).stderr


def test_a_folder_keeps_its_shape_and_gives_its_rf64_files(asrtrain, model, tmp_path):
    write_audio(tmp_path / "a.wav", say(" cab de ", random.Random(1)))
    (tmp_path / "in/sub").mkdir(parents=True)
    subprocess.run("ffmpeg -v error -i a.wav -f wav -rf64 always in/sub/a.rf64".split(), cwd=tmp_path, check=True)
    asrtrain("transcribe", "--model", model, "in", "--output", "new/", cwd=tmp_path)
    assert (tmp_path / "new/sub/a.txt").read_text().split() == ["cab", "de"]


def test_subtitles_have_the_players_times(asrtrain, model, tmp_path):
    """The sound starts 5 s after the picture."""
    write_audio(tmp_path / "a.wav", say(" cab de ", random.Random(1)))
    command = "ffmpeg -v error -f lavfi -i color=s=16x16:r=2:d=7 -itsoffset 5 -i a.wav -c:v mpeg4 -c:a flac a.mkv"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    asrtrain("transcribe", "--model", model, "a.mkv", "a.wav", "--format", "vtt", "--output", "out", cwd=tmp_path)
    film, sound = ((tmp_path / f"out/a.{suffix}.vtt").read_text() for suffix in ("mkv", "wav"))
    assert sound.count("00:00:00.") == 2 and film == sound.replace("00:00:00.", "00:00:05.")


def test_a_damaged_clip_is_left_out_of_the_ranking(asrtrain, model, clips, tmp_path):
    header = bytearray(write_audio(tmp_path / "nan.wav", bytes(4 * RATE)).read_bytes()[:44])
    header[20], header[32], header[34] = 3, 4, 32
    (tmp_path / "nan.wav").write_bytes(header + array.array("f", [0.1, math.nan] * (RATE // 2)).tobytes())
    good, bad = json_lines(clips.read_text())[:4], {"audio_filepath": "nan.wav", "text": "ab"}
    for lines, ranked in ([good[0], bad, *good[1:]], [1, 3, 4, 5]), ([good[0] | bad], []):
        files = "--manifest", write_lines(tmp_path / "some.json", lines), "--output", tmp_path / "clean.json"
        result = json.loads(asrtrain("check", "--model", model, *files, "--rank", "--json", status=3).stdout)
        assert sorted(result.get("suspect_lines", [])) == ranked and result["errors"][0]["line"] == lines.index(bad) + 1
        assert json_lines((tmp_path / "clean.json").read_text()) == good


def test_an_empty_result_replaces_no_manifest(asrtrain, model, clips, tmp_path):
    manifest = "--manifest", write_lines(tmp_path / "some.json", json_lines(clips.read_text())[:3])
    (tmp_path / "old.json").write_text("mine")
    for command in (
        ("transcribe", *manifest, "--min-confidence", 1),
        ("transcribe", write_audio(tmp_path / "silence.wav", bytes(2 * RATE * 60)), "--keep", 50),
        ("check", *manifest, "--rank", "--drop", 3),
    ):
        assert "written" in asrtrain(*command, "--model", model, "--output", tmp_path / "old.json", status=3).stderr
        assert (tmp_path / "old.json").read_text() == "mine"


def test_a_manifest_shares_no_stream_and_names_none(asrtrain, model, clips):
    for command in ("align", "--json"), ("check", "--rank"):
        result = asrtrain(*command, "--model", model, "--manifest", clips, "--output", "/dev/stdout", status=2)
        assert "standard output" in result.stderr and not result.stdout
    for name in "-", "/dev/stdin", "/dev/fd/0":
        assert "save the audio" in asrtrain("transcribe", "--model", model, name, "--keep", 10, status=2).stderr


def test_labels_of_a_files_start_keep_their_offset(asrtrain, model, talk, tmp_path):
    line = {"audio_filepath": str(talk[0]), "offset": 0, "duration": talk[2][0][1]}
    command = "transcribe", "--model", model, "--manifest", write_lines(tmp_path / "start.json", [line])
    for options in ("--keep", 100), ("--json",):
        asrtrain(*command, *options, "--output", tmp_path / "labels.json")
        assert json.loads((tmp_path / "labels.json").read_text())["offset"] == 0
        assert "warning" not in asrtrain("check", "--manifest", tmp_path / "labels.json").stderr


def test_confidences_are_nemos(asrtrain, repository):
    fixtures = repository / "tests/fixtures"
    for case in json.loads((fixtures / "confidence.json").read_text()):
        files = (
            "--model",
            fixtures / case["model"] / "model.nemo",
            "--manifest",
            fixtures / case["model"] / "manifest.json",
        )
        lines = json_lines(asrtrain("transcribe", *files, "--json", *case["keys"]).stdout)
        ours = [word["confidence"] for line in lines for word in line["words"]]
        assert ours == pytest.approx(case["word_confidence"], rel=2e-3, abs=1e-6), case["keys"]
