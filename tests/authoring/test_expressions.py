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
        ("row.id > 2", "not supported"),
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


def test_a_condition_ignores_a_last_line_ending_and_must_give_a_boolean():
    assert expressions.holds('echoed == "yes"', {"echoed": "yes\n"}.get) is True
    with pytest.raises(UsageError, match="not true or false"):
        expressions.holds("row.n", VALUES.get)
