"""Cancels named messages, whichever client scheduled them.

    python cancel.py BROKERS INTAKE TARGET ID...
"""

import sys

from confluent_kafka import KafkaException, Producer


def check(error, _request):
    if error:
        raise KafkaException(error)


brokers, intake, target, *ids = sys.argv[1:]
producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
for name in ids:
    # A cancel needs neither the key nor a value.
    headers = {"delay-op": "cancel", "delay-target": target, "delay-id": name}
    producer.produce(intake, headers=headers, on_delivery=check)
producer.flush()
