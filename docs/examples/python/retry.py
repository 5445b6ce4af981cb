"""A consumer that retries a failed call by a ladder, without holding up its partition.

    python retry.py BROKERS INTAKE TOPIC RETRY_TOPIC 5s,10s,30s
"""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def call(record: Message) -> None:
    """Stands for your own work, and fails the first two times."""
    attempt = int(dict(record.headers() or []).get("delayed-attempt") or 0)
    if attempt < 2:
        raise ConnectionError(f"attempt {attempt} failed")
    print("done:", (record.value() or b"").decode(), flush=True)


def check(error: KafkaError | None, _request: Message) -> None:
    if error:
        raise KafkaException(error)


brokers, intake, topic, retry_topic, ladder = sys.argv[1:]
producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
consumer = Consumer({
    "bootstrap.servers": brokers,
    "group.id": retry_topic,
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
})
# Retries go to a topic of this group's own. In `topic`, every other group would see them too.
consumer.subscribe([topic, retry_topic])

while True:
    record = consumer.poll(1)
    if record is None:
        continue
    if record.error():
        raise KafkaException(record.error())
    try:
        call(record)
    except ConnectionError as error:
        print(error, flush=True)
        # The record's own headers carry the count of attempts, so they must be copied.
        headers = dict(record.headers() or [])
        headers |= {"delay-target": retry_topic, "delay-backoff": ladder}
        producer.produce(intake, record.value(), record.key(), headers=headers, on_delivery=check)
        producer.flush()
    # Only now, so that a crash repeats the record rather than losing it.
    consumer.commit(message=record, asynchronous=False)
