"""Label tables, lists of trials and tables of ground truth, as people save them."""

import numpy as np
import pytest

from tonicdp.datasets import DVSGesture
from tonicdp.datasets.targets.truths import read_table
from tonicdp.datasets.vision.dvsgesture import read_label_table
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import Member

HEAD = "class,startTime_usec,endTime_usec\n"


def labels(folder, text, encoding="utf-8"):
    (folder / "a.csv").write_bytes(text.encode(encoding))
    return read_label_table(Member(str(folder), "a.csv", 0))


def table(folder, text, dtype, columns):
    (folder / "a.txt").write_bytes(text.encode())
    return read_table(folder / "a.txt", dtype, columns).tolist()


@pytest.mark.parametrize(
    ("head", "line"),
    [
        (HEAD, "{},{},{}\n"),
        ("\ufeffCLASS;STARTTIME_USEC;ENDTIME_USEC;\r\n", "{};{};{};\r\n;;;\r\n"),
        ("sep=\t\rMy labels\r\rClass\tStart Time (usec)\tEnd Time (usec)\r", "{}\t{},0\t{}.00\r\r"),
        ('"class", "startTime_usec", "endTime_usec"\n', '"{}", "{}", "{}"\n# a "comment\n'),
        ("# class startTime_usec endTime_usec\n", "  {:.18e}   {:.18e}\t{:.18e}\n"),
        (",endTime_usec,note,class,startTime_usec\n", '7,{2},"a, b;\nc",{0},{1}\n'),
    ],
)
def test_label_tables_as_people_save_them(tmp_path, head, line):
    text = head + line.format(1, 900, 1_000) + line.format(11, 53_036_986, 59_508_469)
    assert labels(tmp_path, text) == [(0, 900, 1_000), (10, 53_036_986, 59_508_469)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,start,end\n1,2,3\n", "No header names the columns class, startTime_usec, endTime_usec"),
        ("", "No header"),
        ("Class," + HEAD, "class twice"),
        (HEAD + "\n1,2\n", "Line 3 has no value for endTime_usec"),
        (HEAD + "12,2,3\n", "Line 2: class, '12', is not one of IBM's"),
        (HEAD + "#N/A,2,3\n", "Line 2: class, '#N/A', is not a number"),
        (HEAD + "1,2.5,3\n", "'2.5', is not a whole number"),
        (HEAD + "1,2,1e999999999\n", "Line 2: endTime_usec"),
        (HEAD + "1,1.000,2.000\n", "'1.000', seems to have separators of thousands"),
        (HEAD + "1,1,000,2,000\n", "Line 2.*more cells.*thousands"),
        (HEAD + "1,5.30E+07,5.95E+07\n", "'5.30E.07', has lost its last digits"),
        (HEAD + '1,2,"3\n2,4,5\n', "Line 2.*quotes"),
        (HEAD + "1,3,2\n", "start at 3 µs and end at 2 µs"),
    ],
)
def test_a_wrong_label_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(CorruptFileError, match=f"a.csv: .*{cause}"):
        labels(tmp_path, text)


def test_a_label_table_in_utf_16_names_the_cause(tmp_path):
    with pytest.raises(CorruptFileError, match="not UTF-8"):
        labels(tmp_path, HEAD, "utf-16")


def test_lists_of_trials_as_people_save_them(tmp_path):
    (folder := tmp_path / "DVSGesture" / "DvsGesture").mkdir(parents=True)
    for user in 1, 2:
        (folder / f"user0{user}_led.aedat").touch()
        (folder / f"user0{user}_led_labels.csv").write_text(f"{HEAD}{user},10,20\n")

    def targets(text):
        (folder / "trials_to_train.txt").write_bytes(text.encode())
        return DVSGesture(tmp_path, original=True, download=False, verify=False).targets.tolist()

    assert targets('\ufeff"User02_LED.aedat";\r\n;\r\n# mine\ruser01_led\r') == [0, 1]
    assert targets("user01_led.aedat, user02_led.aedat") == [0, 1]
    with pytest.raises(CorruptFileError, match="lacks IBM.s user03_led.*out of trials_to_train.txt"):
        targets("user03_led.aedat\n")


@pytest.mark.parametrize(
    "line", ["{} {}\n", "{}, {}, 7\r\n\r\n", '"{}";"{}";\r;;\r', "{}\t\t{} # a, b\n", "{},{}\n", "  {}  {}  \n"]
)
def test_ground_truth_as_people_save_it(tmp_path, line):
    def text(*rows):
        return "\ufeff# from, to\n" + "".join(line.format(*row) for row in rows)

    times = [[5, 7], [2**53 + 1, 2**53 + 3]]
    assert table(tmp_path, text(*times), np.int64, 2) == times
    assert table(tmp_path, text(*times), np.int64, 1) == [[5], [2**53 + 1]]
    images = text([0.04, "images/a.png"], [1.125, "images/b.png"])
    assert table(tmp_path, images, np.float64, 1) == [[0.04], [1.125]]
    assert table(tmp_path, images, str, 2) == [["0.04", "images/a.png"], ["1.125", "images/b.png"]]
    assert table(tmp_path, text(), np.float64, 8) == []


@pytest.mark.parametrize("separator", "; \t")
def test_ground_truth_with_decimal_commas(tmp_path, separator):
    assert table(tmp_path, f"0,04{separator}images/a.png\n", np.float64, 1) == [[0.04]]


@pytest.mark.parametrize(
    ("text", "dtype", "cause"),
    [
        ("time x\n1 2\n", np.float64, "Line 1: column 1, 'time', is not a number.*start the line with #"),
        ("0,5;1,250\n", np.float64, "Line 1: column 2, '1,250', may have separators of thousands"),
        ("49,599,300, 49,699,300\n", np.int64, "Line 1.*thousands"),
        ("1, 2\n3\n", np.int64, "Line 2 has no value for column 2"),
        ("nan 2\n", np.float64, "time is NaN"),
    ],
)
def test_wrong_ground_truth_names_the_cause(tmp_path, text, dtype, cause):
    with pytest.raises(CorruptFileError, match=f"a.txt.*{cause}"):
        table(tmp_path, text, dtype, 2)
