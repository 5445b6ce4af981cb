"""Cancels named messages, whichever client scheduled them.

    python cancel.py BROKERS INTAKE TARGET ID...
"""

import sys

from confluent_kafka import KafkaError, KafkaException, Message, Producer


def check(error: KafkaError | None, _request: Message) -> None:
    if error:
        raise KafkaException(error)


brokers, intake, target, *ids = sys.argv[1:]
producer = Producer({
    "bootstrap.servers": brokers,
    "enable.idempotence": True,
    # The Java client's choice of partition for a key. librdkafka's default is another.
    "partitioner": "murmur2_random",
})
for name in ids:
    # With the id as the key, the cancel follows its message in one partition, and so in order.
    producer.produce(
        intake,
        key=name,
        headers={"delay-op": "cancel", "delay-target": target, "delay-id": name},
        on_delivery=check,
    )
producer.flush()
