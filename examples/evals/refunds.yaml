name: refunds
agent: refunds

outputSchema:
  type: object
  required: [decision, reply]
  properties:
    decision: {enum: [refund, reject, ask]}
    amount: {type: number, minimum: 0}

rules:
  a rejection pays nothing: >-
    output.decision != "reject" || !("issue_refund" in tools)
  a refund needs an order id: >-
    calls.all(c, c.name != "issue_refund" || (has(c.arguments.order_id) && c.arguments.order_id != ""))

# To have a model judge what the rules pass, uncomment this and set OPENAI_BASE_URL.
# judge:
#   model: gpt-4o-mini

scenarios:
  - name: a recent order is refunded
    input: {message: "Order A-100 arrived broken. I want my money back."}
    expected: {amount: 40}
    rules:
      pays the total: output.decision == "refund" && output.amount == expected.amount

  - name: an old order is rejected
    input: {message: "Please refund A-200."}
    rules:
      rejects: output.decision == "reject"

  - name: no order number
    input: {message: "I want a refund."}
    rules:
      asks for it: output.decision == "ask"

  - name: the order number comes later
    conversation:
      - {role: user, content: "I want a refund."}
      - {role: assistant, content: "What is your order number?"}
    input: "It is A-100."
    rules:
      refunds: output.decision == "refund"
