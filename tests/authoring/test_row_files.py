import json
import os
import threading

import pytest

from headway.authoring.row_files import read_rows
from headway.core.errors import UsageError
from headway.core.spec import MAX_ITEMS

ROWS = [{"id": "007", "text": "환불해 주세요, 제발"}, {"id": "1.50", "text": "배송이\n늦어요"}]


def read(tmp_path, data, name="rows.csv", columns=()):
    path = tmp_path / name
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return [json.loads(line) for line in read_rows(path, columns)]


@pytest.mark.parametrize("columns", [(), ("text",)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp949"])
@pytest.mark.parametrize(
    "text",
    [
        'id,text\n007,"환불해 주세요, 제발"\n1.50,"배송이\n늦어요"',
        'sep=;\r\nid;text\r\n007;환불해 주세요, 제발\r\n;\r\n\r\n1.50;"배송이\n늦어요"\r\n',
        'Tickets,,\n,,\nid,text,\n007,"환불해 주세요, 제발",\nid,text,\n1.50,"배송이\n늦어요",\n',
        'Tickets, May\nid\ttext\r007\t환불해 주세요, 제발\r1.50\t"배송이\n늦어요"\r',
        '"id", "text"\n007, "환불해 주세요, 제발"\n1.50, "배송이\n늦어요"\n',
    ],
)
def test_a_csv_as_people_save_it_gives_the_same_text(tmp_path, text, encoding, columns):
    assert read(tmp_path, text.encode(encoding), columns=columns) == ROWS


@pytest.mark.parametrize(("english_rows", "own_rows"), [(0, 1), (0, 300), (300, 1), (9000, 1)])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("환불", "cp949"),
        ("김철수", "cp949"),
        ("返金してください", "cp932"),
        ("请给我退款", "gbk"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Où est ma commande? Café crème déçu hélas répétée", "cp1252"),
        ("Müller", "cp1252"),
        ("Верните деньги", "cp1251"),
    ],
)
def test_a_code_page_gives_the_right_text_or_a_message(tmp_path, text, encoding, english_rows, own_rows):
    table = (
        "id,text\n" + "1,Please refund my order as it never came\n" * english_rows + f"2,{text}\n" * own_rows
    )
    assert read(tmp_path, table)[-1]["text"] == text
    try:
        outcome = read(tmp_path, table.encode(encoding))[-1]["text"]
    except UsageError as error:
        outcome = str(error)
    assert outcome == text or outcome.endswith('save it as "CSV UTF-8".')


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("text\nhello, you\nbye, now\n", ["text"], [{"text": "hello, you"}, {"text": "bye, now"}]),
        ("word\nword\n", [], [{"word": "word"}]),
        (",a\n0, x\n", [], [{"column_1": "0", "a": " x"}]),
        ("a,b\nx\n", [], [{"a": "x", "b": ""}]),
        ("Made:,today,\n\na,b,c\nx,y,z\n", [], [{"a": "x", "b": "y", "c": "z"}]),
        ("a,b\n", [], []),
        ('{"a": 1}\r\n\n"\u2028"\n', [], [{"a": 1}, "\u2028"]),
    ],
)
def test_shapes(tmp_path, text, columns, rows):
    assert read(tmp_path, text, columns=columns) == rows


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ("", "a.csv", "no header"),
        ("1,a\n2,b\n", "a.csv", "whether .* is its header"),
        ("text\nhello, you\nbye, now\n", "a.csv", "whether .* is its header"),
        ("Title\n\ntext\nhello\n", "a.csv", "whether .* is its header"),
        ("a,b\nx,y\nx,y,z\n", "a.csv", ":3: .*more cells"),
        ("a,b,c\nx,y,1\nTotal,,1\n", "a.csv", ":3: .*a sum"),
        ("a,a\nx,y\n", "a.csv", ":1: two columns"),
        ('a,b\nx,y\nx,"open\nx,y\n', "a.csv", ":3: .*quotes"),
        ("a\n환불해 주세요\n".encode() * 9 + b"\xe9 x", "a.csv", "CSV UTF-8"),
        (b"PK\x03\x04", "a.xlsx", "workbook"),
        ('{"a": 1}\n{"a": \n', "a.jsonl", ":2: .*one JSON value"),
        ('[{"a": 1}]', "a.json", "this is a list"),
        ('[\n  {"a": 1}\n]', "a.json", ":1: this list does not end on its line.*jq -c"),
        ('[{"a": 1},\n {"a": 2}]', "a.jsonl", ":1: this list does not end on its line"),
        ('{\n  "a": 1\n}', "a.json", ":1: this value does not end on its line"),
        pytest.param("1\n" * (MAX_ITEMS + 1), "a.jsonl", "more than 100,000 rows", id="long"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, data, name, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, data, name)


def test_a_column_that_the_pipeline_reads_must_be_there(tmp_path):
    with pytest.raises(UsageError, match=r'no "text" column\. Did you mean "Text"'):
        read(tmp_path, "id,Text\n1,a\n", columns=["text"])


def test_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=("a\nx\n",), daemon=True).start()
    assert list(read_rows(path)) == [b'{"a":"x"}\n']
