import csv
import gzip
import io
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from examples import gapped_row, machine
from hypothesis import given, settings
from hypothesis import strategies as st

import tsmdp_ppl as tp

CLEAN = "state,action,next_state\nneuf,run,neuf\n0,run,usé\nusé,0,1\n1,repair,0\n0,0,0\n"
EXPECTED = [[[2, 1], [0, 0]], [[0, 1], [1, 0]]]


@pytest.fixture(scope="module")
def mdp():
    return tp.ParametricMDP(machine, state_names=["neuf", "usé"], action_names=["run", "repair"])


@pytest.fixture
def read(tmp_path, mdp):
    def read(content, family=mdp, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tp.read_log(tmp_path / name, family, **options).tolist()

    return read


SAME = {
    "clean": CLEAN,
    **{
        code: CLEAN.encode(code)
        for code in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1", "1,0"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "capitals": CLEAN.upper().replace("_", " "),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "quotes": CLEAN.replace("run", ' "run" '),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Plant log; 2024\nState,Ohio\n\n" + CLEAN,
    "floats": CLEAN.replace("0", "0.0").replace("1", "1.000"),
    "extra columns": "".join(f'id,{line},"a, b\nc",\n' for line in CLEAN.splitlines()),
    "a long note": CLEAN.replace("next_state", "next_state,id,note").replace(
        "1,repair,0", "1,repair,0,7," + "x" * 200_000
    ),
    "two files joined": CLEAN.replace("1,repair", "\ufeffstate,action,next_state\n1,repair"),
    "counts": "count,next_state,action,state\n1,0,0,0\n1.0,0,0,0\n1,1,0,0\n1,1,0,1\n1,0,1,1\n0,0,0,1\n",
    "one trajectory": "state,action\n0,0\n0,0\n0,0\n1,0\n1,1\n0,\n",
    "interleaved trajectories": "id,t,state,action\na,1,0,0\nb,1,1,1\na,2,0,0\nb,2,0,0\na,3,1,0\nb,3,0,1\na,4,1,1\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them_give_the_same_counts(read, variant):
    assert read(SAME[variant]) == EXPECTED


def test_a_gzipped_file_is_read(read):
    assert read(gzip.compress(CLEAN.encode()), name="log.csv.gz") == EXPECTED


def test_names_in_another_windows_encoding_are_matched(read):
    family = tp.ParametricMDP(machine, action_names=["пуск", "ремонт"])
    assert read("state;action;next_state\n1;Ремонт;0".encode("cp1251"), family)[1][1] == [1, 0]


@pytest.mark.parametrize("variant", ["clean", "counts", "one trajectory", "interleaved trajectories"])
def test_a_dataframe_is_read_like_its_file(mdp, variant):
    frame = pd.read_csv(io.StringIO(SAME[variant]))
    for form in (frame, frame.convert_dtypes(), frame.astype("category"), frame.set_index(frame.columns[0])):
        assert tp.read_log(form, mdp).tolist() == EXPECTED


def test_a_dataframes_error_names_the_row(mdp):
    frame = pd.DataFrame({"state": [0, None], "action": 0, "next_state": 0}, index=["may", "june"])
    with pytest.raises(tp.TSMDPError, match="row june: the state is missing"):
        tp.read_log(frame, mdp)


def test_columns_can_be_named_or_disowned(read):
    assert (
        read(
            CLEAN.replace("state,action,next_state", "Before,Did,State"),
            columns={"state": "before", "action": "did", "next_state": "state"},
        )
        == EXPECTED
    )
    log = "bus_id,state,action\n1,0,0\n2,1,0\n2,1,0\n"
    assert np.sum(read(log, columns={"id": "bus_id"})) == 1
    assert np.sum(read(log, columns={"id": None, "time": None})) == 2


def test_a_one_action_model_needs_no_action_column(read):
    assert read("state\n0\n2\n2\n0\n", tp.ParametricMDP(gapped_row)) == [
        [[0, 0, 1]],
        [[0, 0, 0]],
        [[1, 0, 1]],
    ]


def test_thousands_separators_are_read_where_they_cannot_be_decimals(read):
    counts = read("state;action;next_state;count\n0;0;0;1.234.567\n0;0;1;12 345\n1;0;1;1,234.0\n1;1;0;2e3\n")
    assert counts == [[[1234567, 12345], [0, 0]], [[0, 1234], [2000, 0]]]


def test_names_that_are_numbers_need_a_choice(read):
    family, log = tp.ParametricMDP(machine, state_names=["1", "2"]), "state,action,next_state\n1.0,0,1\n"
    with pytest.raises(tp.TSMDPError, match="line 2: .*both the index of one state and the name of another"):
        read(log, family)
    assert read(log, family, labels="names")[0][0] == [1, 0]
    assert read(log, family, labels="indices")[1][0] == [0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n\n" + CLEAN + "2,run,0\n", "line 9: the state is '2': .* from 0 to 1"),
        (CLEAN + "0,run,-1\n", "line 7: the next_state is '-1'"),
        (CLEAN + "0.5,run,0\n", "line 7: the state is '0.5'"),
        (CLEAN + "0,repiar,0\n", "line 7: the action is 'repiar'.*did you mean 'repair'"),
        (CLEAN + "0,,0\n", "line 7: the action is missing"),
        (CLEAN + "0,run\n", "line 7: the next_state is missing"),
        (CLEAN + "0,0,0,1\n", "line 7: it has 4 cells"),
        (CLEAN + "NaN,0,0\n", "line 7: the state is missing"),
        (CLEAN + "Total,,5\n", "line 7: the state is 'Total'"),
        (CLEAN + "1,run,0\n", r"line 7: state 1 \('usé'\), action 0 \('run'\) -> state 0 .* is impossible"),
        ('state,action,next_state,note\n0,0,0,"oops\n0,0,1,x\n0,0,1,"y"\n', "line 2: a quotation mark"),
        ("state,action,next_state,count\n0,0,0,1.234\n", "line 2: the count is '1.234': it could be 1234"),
        ("state,action,next_state,count\n0,0,0,-2\n", "line 2: the count is '-2'"),
        ("state,action,next_state,freq\n0,0,0,2\n", r"for the count, and \['freq'\] are not used"),
        ("state,action,count\n0,0,2\n", "need a next_state column"),
        ("state,action,nxt_state\n0,0,1\n", r"\['nxt_state'\] are not used"),
        ("BusID,state,action\n1,0,0\n", r"the id or the time, and \['BusID'\].*--column id=NAME"),
        ("id,state,action\n1,0,0\n2,0,0\n", "is the id a row number"),
        ("id,state,action\n1,0,0\n,0,0\n", "line 3: the id is missing"),
        (
            "period,state,action\n1,0,0\n2,0,0\n1,1,0\n",
            "line 2, line 4: rows have the same unit and time.*--column id",
        ),
        ("state,action\n0,\n0,0\n", "line 2: the action is missing.*idle="),
        ("state,action\n0,0\nstate,action\n0,0\n", "line 3: the state is 'state'"),
        ("state,State,action,next_state\n0,0,0,0\n", "could each be the state column"),
        ("state,next_state\n0,0\n", "no column 'action'"),
        ("0,0,0\n0,0,1\n", "line 1: there is no column 'state'"),
        ("state,action,next_state\n", "only a header"),
        ("", "the file is empty"),
        (CLEAN + "0,run", "line 7 has too few cells and no line end"),
        (b"PK\x03\x04", "save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:20] + b"\xff" * 40, "damaged or cut short"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged or cut short"),
        ('state,note,action,next_state\n0,",0,0\n1,",0,1\n', "line 2: a quotation mark"),
        (CLEAN + "count,state,action,next_state\n5,0,0,0\n", "line 7, line 8: it has 4 cells"),
        (CLEAN + "0,0\x001,0\n", "line 7: the action is"),
        (CLEAN.encode("utf-16")[:-1], "cannot be decoded"),
    ],
)
def test_a_doubtful_log_is_an_error_with_the_line_and_value(read, content, message):
    with pytest.raises(tp.TSMDPError, match=message):
        read(content)


def test_a_log_beyond_the_memory_limit_is_refused_before_it_is_unpacked(read, monkeypatch):
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.001")
    long = (CLEAN + "0,0,0\n" * 2_000_000).encode()
    packed, wide = gzip.compress(long), CLEAN + "0,0,0\n" * 500 + "," * 1000
    tracemalloc.start()
    for content in (long, packed, wide):
        with pytest.raises(tp.TSMDPError, match="would need about"):
            read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(long) / 4


def test_spreadsheets_and_parquet_files_are_told_by_their_content(read, mdp, tmp_path):
    frame, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / "log.xlsx"
    assert read(frame.to_parquet(), name="export.dat") == EXPECTED
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["the plant"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="2024", startrow=3, startcol=1, index=False)
    assert read(path.read_bytes()) == EXPECTED
    with pd.ExcelWriter(path, mode="a") as book:
        frame.replace("repair", "mend").to_excel(book, sheet_name="2025", startrow=3, index=False)
    assert tp.read_log(path, mdp, sheet="2024").tolist() == EXPECTED
    for sheet, message in [
        (None, "'2024', '2025'"),
        ("2025", "row 8: the action is 'mend'"),
        ("x", "unknown sheet"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.read_log(path, mdp, sheet=sheet)
    with pytest.raises(tp.TSMDPError, match="begins like a Parquet file"):
        read(frame.to_parquet()[:-20])


def test_a_sheet_that_goes_on_without_a_header_is_refused_and_a_hidden_one_is_passed_over(mdp, tmp_path):
    frame, path = pd.read_csv(io.StringIO(CLEAN)), tmp_path / "log.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        frame[:1].to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="new", index=False)
        book.sheets["old"].sheet_state, book.book.active = "hidden", 1
    assert tp.read_log(path, mdp).tolist() == EXPECTED and tp.read_log(path, mdp, sheet="old").sum() == 1
    with pd.ExcelWriter(path, mode="a") as book:
        frame.to_excel(book, sheet_name="more", index=False, header=False)
    with pytest.raises(tp.TSMDPError, match=r"\['new', 'more'\] each hold rows"):
        tp.read_log(path, mdp)


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(tp.TSMDPError, match="pip install --upgrade python-calamine"):
        read(b"PK\x03\x04")


NOTES = st.text(alphabet='ab ,;"\n\t\x00é', max_size=6).filter(
    lambda note: "\n" not in note or "," not in note
)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(NOTES, st.sampled_from([(0, 0, 0), (0, 0, 1), (1, 1, 0)])), min_size=1, max_size=6))
def test_any_note_that_the_csv_module_writes_leaves_the_counts_and_the_line_numbers_right(
    mdp, tmp_path_factory, rows
):
    text, path = io.StringIO(), tmp_path_factory.mktemp("notes") / "log.csv"
    csv.writer(text, lineterminator="\n").writerows(
        [("state", "note", "action", "next_state"), *((s, f"x{note}", a, n) for note, (s, a, n) in rows)]
    )
    path.write_text(text.getvalue(), encoding="utf-8")
    counts = tp.read_log(path, mdp, encoding="utf-8", columns={"count": None})
    np.testing.assert_array_equal(counts, mdp.counts(*np.transpose([move for _, move in rows])))
    path.write_text(text.getvalue() + "9,,0,0\n", encoding="utf-8")
    with pytest.raises(tp.TSMDPError, match=f"line {text.getvalue().count(chr(10)) + 1}: the state is '9'"):
        tp.read_log(path, mdp, encoding="utf-8", columns={"count": None})
