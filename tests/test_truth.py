"""Scoring a list of findings against the true lesions."""

import shutil

import numpy as np
import pytest
from support import cli, read_csv, read_json, write_csv

from datasets import UserError
from evaluation.screening.findings import Mark
from evaluation.screening.truth import Lesion, count_against

RANGES = ["first_frame", "last_frame", "label"]


@pytest.fixture
def screened(tmp_path, capsys):
    """200 frames, with one finding from 50 to 60 that peaks at 52, and one at 150."""

    def run(truth, *flags, name="frame_{}.png".format):
        scores = {**dict.fromkeys(range(50, 61), 0.8), 52: 0.9, 150: 0.7}
        table = write_csv(
            tmp_path / "t.csv", [["filename", "score"], *([name(n), scores.get(n, 0)] for n in range(200))]
        )
        cli(capsys, "screen", table, "--out", tmp_path / "out", "--truth", write_csv(tmp_path / "l.csv", truth), *flags)
        return read_json(tmp_path / "out/metrics.json")

    return run


def counts(metrics):
    return [metrics[key] for key in ("lesions", "lesions_hit", "false_peaks")]


def test_a_placeholder_is_no_lesion_and_times_count_beside_a_key_image(screened):
    rows = [
        ["label", "start", "end", "filename"],
        ["ulcer", 25, 30, "frame_50.png"],
        ["no_label", 75, 76, "frame_150.png"],
    ]
    assert counts(screened(rows, "--fps", 2)) == [1, 1, 1]


def test_a_table_of_two_patients_frames_is_no_examination_unless_asked(screened):
    def name(number):
        return f"patient{number // 100}/f{number % 100}.png"

    with pytest.raises(UserError, match="--as-one"):
        screened([RANGES], name=name)
    assert screened([RANGES], "--as-one", name=name)["frames"] == 200


def test_another_examination_with_a_like_name_is_no_misspelling(tmp_path, capsys):
    rows = [["examination", *RANGES], ["patientA", 0, 0, "polyp"], ["patientB", 3, 4, "polyp"]]
    table = write_csv(tmp_path / "patientA.csv", [["filename", "score"], ["0.jpg", 1]])
    cli(capsys, "screen", table, "--truth", write_csv(tmp_path / "l.csv", rows), "--out", tmp_path / "out")
    assert counts(read_json(tmp_path / "out/metrics.json")) == [1, 1, 0]


def test_a_long_finding_finds_two_lesions_but_hits_only_that_of_its_peak(screened):
    metrics = screened([RANGES, [52, 52, "polyp"], [58, 70, "polyp"], [151, 153, "ulcer"]])
    assert counts(metrics) == [3, 1, 1]
    assert [metrics[key] for key in ("lesions_found", "lesions_shown", "false_findings")] == [2, 3, 1]


@pytest.mark.parametrize("seed", range(10))
def test_the_counts_are_those_of_sets_of_frames(seed):
    rng = np.random.default_rng(seed)
    lesions = [Lesion(first, first + rng.integers(8), "") for first in rng.integers(100, size=seed)]
    marks = [Mark(peak - rng.integers(5), peak + rng.integers(5), peak, "", 1, None) for peak in rng.choice(100, 6)]
    true, spans = ([set(range(each.first, each.last + 1)) for each in some] for some in (lesions, marks))
    peaks, shown = [mark.peak for mark in marks], rng.choice(100, 20).tolist()
    assert vars(count_against(lesions, marks, shown)) == {
        "lesions": seed,
        "lesions_hit": sum(not frames.isdisjoint(peaks) for frames in true),
        "false_peaks": sum(peak not in set().union(*true) for peak in peaks),
        "lesions_found": sum(not frames.isdisjoint(set().union(*spans)) for frames in true),
        "lesions_shown": sum(not frames.isdisjoint(shown) for frames in true),
        "false_findings": sum(frames.isdisjoint(set().union(*true)) for frames in spans),
    }


@pytest.mark.parametrize("join, wanted", [(0, [3, 2, 1]), (4, [3, 2, 1]), (5, [2, 2, 1])])
def test_runs_of_one_label_that_overlap_or_lie_close_are_one_lesion(screened, join, wanted):
    rows = [[40, 55, "polyp"], [42, 44, "Polyp"], [50, 58, "polyp"], [59, 60, "polyp"], [66, 70, "polyp"]]
    assert counts(screened([RANGES, *rows, [52, 53, "blood"]], "--join", join)) == wanted


@pytest.mark.parametrize("label", ["negative", "Healthy", "no finding", "No_Findings", "none", "0", "colon", "Z-line"])
def test_a_label_that_names_no_lesion_is_none(screened, label):
    assert counts(screened([RANGES, [0, 199, label], [150, 150, "AbNormal"]])) == [1, 1, 1]


def by_fives(number):
    return f"001/frame_{100 + 5 * number:06}.PNG"


@pytest.mark.parametrize(
    "rows, flags, wanted",
    [
        ([[358, 362], [850, 850]], [], [2, 2, 0]),
        ([[358, 362], [850, 850]], ["--frame-numbers", "name", "--gap", 100], [2, 2, 0]),
        ([[150, 150]], ["--frame-numbers", "position"], [1, 1, 1]),
        ([[150, 150]], ["--frame-numbers", "name"], [1, 0, 2]),
        ([[50, 60]], [], [1, 1, 1]),
    ],
)
def test_ranges_are_read_in_the_numbers_that_fit_or_that_are_asked_for(screened, tmp_path, rows, flags, wanted):
    metrics = screened([RANGES, *([*row, "polyp"] for row in rows)], *flags, name=by_fives)
    assert counts(metrics) == wanted and not metrics["warnings"]
    assert read_csv(tmp_path / "out/findings.csv")[0]["peak_frame"] == ("360" if "name" in flags else "52")


def test_ranges_that_fit_both_numberings_are_refused_and_a_finished_screen_takes_the_flag(screened):
    truth = [RANGES, [150, 150, "polyp"]]
    screened([RANGES], name=by_fives)
    with pytest.raises(UserError, match="Give --frame-numbers position or"):
        screened(truth, "--resume", name=by_fives)
    assert counts(screened(truth, "--resume", "--frame-numbers", "position", name=by_fives)) == [1, 1, 1]


def test_files_are_matched_from_another_folder_and_a_wrong_one_leaves_nothing(screened, tmp_path):
    with pytest.raises(UserError, match="not in the examination: frame_000361.PNG"):
        screened([["filename", "label"], ["frame_000361.PNG", "polyp"]], name=by_fives)
    assert not (tmp_path / "out").exists()
    rows = [[f"frame_{number:06}.PNG", "polyp"] for number in (355, 360, 400)]
    assert counts(screened([["filename", "label"], *rows], name=by_fives)) == [2, 1, 1]


def test_a_studys_truth_gives_the_rows_of_this_examination(screened):
    with pytest.raises(UserError, match="none of them is t"):
        screened([["examination", *RANGES], ["a", 52, 52, "polyp"], ["b", 9, 9, "polyp"]])
    assert counts(screened([["examination", *RANGES], ["T", 52, 52, "polyp"], ["b", 9, 9, "polyp"]])) == [1, 1, 1]


def test_a_screen_by_the_names_numbers_stays_one(screened, tmp_path, capsys):
    screened([RANGES], "--frame-numbers", "name", name=by_fives)
    words = ["screen", tmp_path / "out/frames.csv", "--out", tmp_path / "again"]
    with pytest.raises(UserError, match="has no positions"):
        cli(capsys, *words, "--frame-numbers", "position")
    cli(capsys, *words)
    assert read_json(tmp_path / "again/metrics.json")["numbered_by_name"]


@pytest.mark.parametrize("column", ["video_id", "Patient ID", "examination", "group"])
def test_only_this_examinations_lesions_count_whatever_its_column_is_called(screened, column):
    with pytest.raises(UserError, match=f"column {column}, and none of them is t"):
        screened([[column, *RANGES], ["b", 52, 52, "polyp"]])
    rows = [["T", 1, 52, 52, "polyp"], ["b", 2, 9, 9, "polyp"], ["b", 3, 150, 150, "polyp"]]
    assert counts(screened([[column, "lesion_id", *RANGES], *rows])) == [1, 1, 1]


def test_of_two_columns_of_ids_the_one_that_names_the_examination_counts(screened):
    rows = [["p1", "videos/t.mp4", 52, 52, "polyp"], ["p1", "videos/u.mp4", 150, 150, "polyp"]]
    assert counts(screened([["patient", "video", *RANGES], *rows])) == [1, 1, 1]


@pytest.mark.parametrize("own", ["t", "data/T", "t/frames", "polyp", "."])
def test_files_in_another_examinations_folder_are_not_this_ones(screened, own):
    with pytest.raises(UserError, match="not in the examination: p1/frame_150.png"):
        screened([["filename", "label"], ["p1/frame_150.png", "polyp"]])
    metrics = screened([["filename", "label"], ["p1/frame_150.png", "polyp"], [f"{own}/frame_52.png", "polyp"]])
    assert counts(metrics) == [1, 1, 1]
    assert [(notice["kind"], notice["names"]) for notice in metrics["notices"]] == [("truth", ["p1/frame_150.png"])]


@pytest.mark.parametrize("header", [RANGES, ["filename", "label"], ["examination", "start", "end", "label"]])
def test_a_truth_with_no_rows_has_no_lesions_in_a_study_too(screened, tmp_path, capsys, header):
    assert counts(screened([header])) == [0, 0, 2]
    tables = [tmp_path / "t.csv", shutil.copy(tmp_path / "t.csv", tmp_path / "u.csv")]
    cli(capsys, "study", *tables, "--truth", tmp_path / "l.csv", "--out", tmp_path / "study")
    assert counts(read_json(tmp_path / "study/metrics.json")) == [0, 0, 4]


@pytest.mark.parametrize(
    "fps, start, end, wanted",
    [
        (2, 26, 30.5, [52, 61]),
        (2, "0:00:26", "0:01:15,0", [52, 150]),
        (2, 26.4, "", [52, 52]),  # the frame that a player shows then
        (3, "17,3", 17.3, [52, 52]),  # 17.33, as the review page gives it
        (0.01, "1:26:40", "01:26:40", [52, 52]),
    ],
)
def test_lesions_go_by_their_times(tmp_path, capsys, fps, start, end, wanted):
    """A peak at either end of the lesion hits it, and those just outside are false."""
    truth = write_csv(tmp_path / "l.csv", [["start", "end", "label"], [start, end, "polyp"]])
    first, last = wanted
    for name, peaks, expected in [("first", [first], 0), ("last", [last], 0), ("beside", [first - 1, last + 1], 2)]:
        table = write_csv(tmp_path / "t.csv", [["filename", "score"], *([n, int(n in peaks)] for n in range(200))])
        cli(capsys, "screen", table, "--truth", truth, "--fps", fps, "--gap", 0, "--out", tmp_path / name)
        metrics = read_json(tmp_path / name / "metrics.json")
        assert counts(metrics) == [1, int(not expected), expected] and not metrics["notices"]


@pytest.mark.parametrize(
    "row, flags, words",
    [([1, 2], [], "Give --fps"), (["1:05", "1:06"], ["--fps", 2], "h:mm:ss"), ([3, 2], ["--fps", 2], "after end")],
)
def test_times_that_cannot_be_placed_are_refused(screened, tmp_path, row, flags, words):
    with pytest.raises(UserError, match=words):
        screened([["start", "end", "label"], [*row, "polyp"]], *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("start, words", [("1,190", "Write 1190 or 1.190"), ("1e999", "must be a time")])
def test_seconds_that_are_no_one_number_are_refused(screened, start, words):
    with pytest.raises(UserError, match=words):
        screened([["start", "end", "label"], [start, "", "polyp"]], "--fps", 2)


def test_whole_numbers_may_be_written_as_numpy_writes_them(screened):
    assert counts(screened([RANGES, [f"{50:.18e}", "6.0E+01", "polyp"]])) == [1, 1, 1]


def test_a_lesion_past_the_end_of_a_whole_examination_is_refused(screened, tmp_path):
    with pytest.raises(UserError, match="1 lesions past the last frame"):
        screened([RANGES, [358, 362, "polyp"], [850, 850, "polyp"], [2000, 2005, "polyp"]], name=by_fives)
    with pytest.raises(UserError, match="1 lesions past the last frame"):
        screened([["start", "end", "label"], [26000, 27000, "polyp"]], "--fps", 2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "titles, cells",
    [
        ("Start time,End time", ["0:00:26", "0:00:27"]),
        ("start (s),stop (s)", [26, 27]),
        ("Begin [h:mm:ss],End [h:mm:ss]", ["0:00:26", "0:00:27"]),
        ("Start frame,End frame", [52, 54]),
    ],
)
def test_the_columns_of_a_span_may_have_the_titles_that_people_give_them(screened, titles, cells):
    assert counts(screened([[*titles.split(","), "label"], [*cells, "polyp"]], "--fps", 2)) == [1, 1, 1]


def test_times_in_another_unit_are_not_taken_for_seconds(screened):
    with pytest.raises(UserError, match="needs the columns"):
        screened([["start (min)", "end (min)", "label"], [1, 2, "polyp"]], "--fps", 2)


@pytest.mark.parametrize("suffix", [".mp4", ".DCM", ""])
@pytest.mark.parametrize("titles, spans", [(["start", "end"], [26, 75]), (RANGES[:2], [52, 150])])
def test_beside_a_span_a_filename_names_the_video(screened, suffix, titles, spans):
    rows = [[f"videos/{name}{suffix}", at, at, "polyp"] for name, at in zip("tu", spans, strict=True)]
    with pytest.raises(UserError, match="none of them is t"):
        screened([["filename", *titles, "label"], rows[1]], "--fps", 2)
    assert counts(screened([["filename", *titles, "label"], *rows], "--fps", 2)) == [1, 1, 1]


def test_among_semicolons_a_point_before_three_digits_is_refused_unless_it_is_plainly_decimal(screened):
    assert counts(screened([["start", "end", "label"], ["26.249", "", "polyp"]], "--fps", 2, "--resume")) == [1, 1, 1]
    with pytest.raises(UserError, match="Write 26249 or 26.2490"):
        screened([["start;end;label"], ["26.249;;polyp"]], "--fps", 2, "--resume")
    assert counts(screened([["start;end;label"], ["26.249;75.5;polyp"]], "--fps", 2, "--resume")) == [1, 1, 0]


@pytest.mark.parametrize("start, end", [(0.00867, 0.00875), (0.00867, ""), (0.25, 0.2501)])
def test_times_that_a_spreadsheet_saved_as_parts_of_a_day_are_refused(screened, start, end):
    with pytest.raises(UserError, match="shorter than a frame"):
        screened([["start", "end", "label"], [start, end, "polyp"]], "--fps", 25)
    assert counts(screened([["start", "end", "label"], [0.5, 0.6, "polyp"]], "--fps", 100)) == [1, 1, 1]


def test_a_second_truth_does_not_replace_the_first(screened):
    with pytest.raises(SystemExit, match="2"):
        screened([RANGES], "--truth", "other.csv")
