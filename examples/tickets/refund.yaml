# Refunds one order. It also runs alone: headway run refund.yaml --input order=A-100 --input ledger=/tmp/refunds
name: refund
deadline: 1m
inputs: [order, ledger]

stages:
  amount:
    call: support:look_up
  pay:
    call: support:pay
    idempotent: true
