"""An order as a saga: if any step says no or fails, the earlier ones are undone, newest first."""

import shop

from headway import Pipeline, Rejected, current

order = Pipeline("order", deadline="60s")


def undo() -> None:
    """A compensation has the key of the effect that it undoes."""
    shop.void(current().key)


@order.stage(idempotent=True, compensate=undo)
def create_order(product: str, quantity: int) -> dict:
    if product not in shop.PRICES or quantity < 1:
        raise Rejected(f"We cannot sell {quantity} of {product}.")
    shop.enter(current().key, "order", product, quantity)
    return {"order": current().key, "total": shop.PRICES[product] * quantity}


@order.stage(idempotent=True, compensate=undo)
def take_payment(create_order: dict, customer: str) -> None:
    if not shop.enter(current().key, "payment", customer, create_order["total"], limit=500):
        raise Rejected("The card was declined.")


@order.stage(idempotent=True, compensate=undo)
def deduct_stock(product: str, quantity: int) -> None:
    if not shop.enter(current().key, "stock", product, quantity, limit=shop.STOCK[product]):
        raise Rejected(f"There is not enough {product} in stock.")


@order.stage(idempotent=True, compensate=undo)
def request_shipping(create_order: dict, country: str) -> dict:
    if country not in shop.DESTINATIONS:
        raise Rejected(f"We do not ship to {country}.")
    shop.enter(current().key, "shipment", country, 1)
    return create_order
