"""The stages of pipeline.yaml and refund.yaml. Rules stand in for models, so that it runs with no key."""

import csv
import re
from pathlib import Path

import headway

TOPICS = {"billing": r"charged|refund|invoice|환불|결제", "delivery": r"late|arrive|parcel|배송"}
ANSWERS = {"delivery": "We are asking the carrier where it is.", "other": "A person will answer you today."}


def classify(item: dict) -> dict:
    labels = (label for label, words in TOPICS.items() if re.search(words, item["text"], re.IGNORECASE))
    return {"label": next(labels, "other")}


def look_up(order: str) -> str:
    with Path("orders.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["order"] == order:
                return row["amount"]
    raise headway.PermanentError(f"There is no order {order} in orders.csv.")


def pay(order: str, amount: str, ledger: str) -> dict:
    """The key names the entry, so a repeat of this call pays nothing more."""
    Path(ledger).mkdir(parents=True, exist_ok=True)
    Path(ledger, headway.current().key).write_text(f"{order} {amount}\n")
    return {"amount": amount}


def draft(item: dict, classify: dict, refund: dict | None, previous: dict | None) -> str:
    answer = f"We have refunded ${refund['amount']}." if refund else ANSWERS[classify["label"]]
    apology = "We are sorry. " if previous and "apology" in previous["review"]["notes"] else ""
    return f"Dear {item['name']}: {apology}{answer}"


def review(draft: str, classify: dict) -> dict:
    is_kind = classify["label"] == "other" or "sorry" in draft
    return {"approved": is_kind, "notes": "" if is_kind else "Add an apology."}
