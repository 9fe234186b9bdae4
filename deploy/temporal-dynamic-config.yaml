# Hands an activity to the worker that scheduled it, without a trip through the task queue.
system.enableActivityEagerExecution:
  - value: true
# The default of 20 polls a second makes each step wait for the next one.
history.transferProcessorMaxPollRPS:
  - value: 1000
# The width of the id columns in Temporal's Postgres schema.
limit.maxIDLength:
  - value: 255
