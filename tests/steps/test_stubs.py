from unittest.mock import Mock

import pytest

import headway
from headway import testing

shop = headway.Pipeline("shop", deadline="1h")


@headway.step
async def price_of(order: int) -> float:
    raise AssertionError("The real step ran.")


@headway.step(approved_by="human")
def pay_back(order: int, amount: float, reason: str = "broken") -> str:
    raise AssertionError("The real step ran.")


@shop.stage
async def agent():
    return pay_back(7, await price_of(7))


def run(pay_back, approved=True):
    return testing.run(shop, stubs={"price_of": 2.5, "pay_back": pay_back}, approvals={"pay_back": approved})


def test_a_stub_stands_for_a_step_and_takes_its_arguments_by_name():
    assert run(lambda reason, amount: f"{amount} {reason}").output == "2.5 broken"
    mock = Mock(return_value="paid")
    assert run(mock).output == "paid"
    mock.assert_called_once_with(order=7, amount=2.5, reason="broken")


def test_a_stubbed_step_keeps_the_rules_of_an_effect():
    assert run("paid", approved=False).status == "REJECTED"
    assert run(testing.Fault("network")).status == "NEEDS_ATTENTION"
    assert "The real step ran." in run(testing.REAL).error


def test_a_mistake_in_a_steps_stub_is_refused():
    with pytest.raises(headway.UsageError, match="It can take: order, amount, reason"):
        run(lambda total: total)
    with pytest.raises(headway.UsageError, match='Did you mean "pay_back"'):
        testing.run(shop, stubs={"payback": "paid"})
