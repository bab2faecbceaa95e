"""A pydantic-ai agent whose tools are steps. It waits for a person to approve a refund, and pays it once.

pip install "pydantic-ai-slim[openai]"
export OPENAI_API_KEY=... REFUNDS=/tmp/refunds.txt
headway run examples/agent/support.py --input message="Order 1042 arrived broken." --detach
headway show last
headway approve last

No process is alive during the wait. The agent then runs again, and its finished model calls and steps are
replayed at no cost, as they would be after a crash.
"""

import os

from pydantic_ai import Agent

import headway

support = headway.Pipeline("support", deadline="2d", spend={"run": 0.50})
ORDERS = {1042: {"item": "teapot", "usd": 24.0}, 1043: {"item": "kettle", "usd": 39.0}}


@headway.step
def look_up(order: int) -> dict:
    """What an order held, and what it cost."""
    return ORDERS.get(order, {"error": "There is no such order."})


@headway.step(effect=True, approved_by="human")
def refund(order: int, reason: str) -> str:
    """Refund an order in full."""
    if order not in ORDERS:
        return "There is no such order."
    with open(os.environ["REFUNDS"], "a", encoding="utf-8") as payments:  # It stands for a payment service.
        print(f"refund {order} {ORDERS[order]['usd']:.2f} {reason}", file=payments)
    return f"Refunded ${ORDERS[order]['usd']:.2f}."


@support.stage(budget="5m")
async def agent(message: str, model: str = "openai:gpt-6.2-sol") -> str:
    instructions = "You answer customers. Look the order up, and refund it if it arrived damaged."
    return (await Agent(model, instructions=instructions, tools=[look_up, refund]).run(message)).output
