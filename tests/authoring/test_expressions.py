import pytest

from headway.core.errors import UsageError
from headway.runtime import expressions

VALUES = {"row": {"id": "3", "n": 3, "items": [1, 2]}, "text": "billing", "skipped": None}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('text == "billing" and row.n != 4', True),
        ("row.id | int == row.n", True),
        ("row.items | length > 2", False),
        ('text.startswith("bill")', True),
        ("skipped is none", True),
        ('["" | float(0), "nan" | float(1), "x" | int(default=2), "3.9" | int]', [0, 1, 2, 3]),
        ('["ff" | int(base=16), "1,200" | replace(",", "") | float]', [255, 1200]),
        ('row.id in ["4", 3] or row.id in [] or "x" in text or "n" not in row', False),
        ('2 in row.items | map("int")', True),
        ('1 < row.n <= 3 and "2027-01-04" > "2026-12-31"', True),
        ("1 < row.n < 3", False),
        ('not "" and (skipped or text)', "billing"),
        ("skipped.notes if skipped", None),
        ("row.other | default(1) == 1", True),
        ("row.other is defined", False),
        ('{"all": row.items | map("string")}', {"all": ["1", "2"]}),
    ],
)
def test_values(text, value):
    assert expressions.evaluate(text, VALUES.get) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('row.lable == "x"', 'no field "lable"'),
        ('row.values == "x"', 'no field "values"'),
        ('text.title == "x"', "not JSON"),
        ("skipped.ok", "gave nothing"),
        ("row.id == 3", "can never equal"),
        ("true != text", "can never equal"),
        ("row.id > 2", "does not sort as a number"),
        ('row.id > "20"', "does not sort as a number"),
        ("text > 2", "not supported"),
        ('"1,200" | float > 100', '"1,200" is not a number'),
        ('"" | int > 100', "is not a number"),
        ('"nan" | float > 100', "is not a number"),
        ("skipped | float > 100", "is not a number"),
        ("row.other | int > 100", 'no field "other"'),
        ('[text] | map("float") | sum > 1', "is not a number"),
        ("row.id in [3, 4]", "can never equal"),
        ("row.id not in row.items", "can never equal"),
        ("1 < row.n == row.id", "can never equal"),
        ('[row] | selectattr("id", "equalto", 3) | list', "can never equal"),
        ('not "FALSE"', "would count as true"),
        ('"false" and true', "would count as true"),
        ('1 if "false" else 2', "would count as true"),
        ("[row.other]", 'no field "other"'),
        ("text.__class__", "no field"),
        ("row.items.append(1)", "no field"),
    ],
)
def test_a_mistake_is_an_error_and_never_false(text, message):
    with pytest.raises(UsageError, match=message):
        expressions.evaluate(text, VALUES.get)


@pytest.mark.parametrize("text", ["a ==", "{{ a }}", "a | nothing", "1 %}{% set b = 2", "a = 1"])
def test_what_is_no_expression_is_refused(text):
    with pytest.raises(UsageError, match="not a valid expression"):
        expressions.parse(text)


@pytest.mark.parametrize(
    ("text", "advice"), [("a && b", "as words"), ("!a", "as words"), ("007", "expected its end.*quotes")]
)
def test_habits_from_other_languages_get_advice(text, advice):
    with pytest.raises(UsageError, match=advice):
        expressions.parse(text)


def test_a_condition_ignores_a_last_line_ending_and_must_give_a_boolean():
    assert expressions.holds('echoed == "yes"', {"echoed": "yes\n"}.get) is True
    with pytest.raises(UsageError, match="not true or false"):
        expressions.holds("row.n", VALUES.get)
