# Answers a spreadsheet of support tickets, and refunds the billing complaints:
#   headway run examples/tickets/pipeline.yaml --input ledger=/tmp/refunds
#   headway artifact last tickets --format csv > answers.csv
# One ticket names an order that orders.csv lacks. Add it there, and then: headway retry last --failed-items
name: tickets
deadline: 10m

inputs:
  rows: tickets.csv
  ledger:                       # the folder that stands for the payment service

stages:
  tickets:
    for_each: {file: input.rows}
    strategy: best_effort       # a bad row costs only itself
    stages:
      classify:
        call: support:classify
      refund:
        when: classify.label == "billing"
        uses: refund.yaml
        with: {order: item.order, ledger: input.ledger}
      reply:
        until: review.approved
        rounds: 3
        stages:
          draft: {call: "support:draft"}
          review: {call: "support:review"}
        output: draft
