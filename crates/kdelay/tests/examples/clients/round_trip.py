"""Creates a topic, schedules a message for it, and prints that as a group's member gets it.

python round_trip.py BROKERS INTAKE TARGET CLIENT
"""

import asyncio
import sys

brokers, intake, target, client = sys.argv[1:]
HEADERS = [("delay-target", target.encode()), ("delay-for", b"100ms")]
SERVERS = {"bootstrap_servers": brokers}
GROUP = {"group_id": target, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}


def kafka_python():
    from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

    topics = {target: {"num_partitions": 3, "replication_factor": 1}}
    KafkaAdminClient(**SERVERS).create_topics(topics)
    KafkaProducer(**SERVERS).send(intake, b"hello", headers=HEADERS).get(30)
    consumer = KafkaConsumer(target, **SERVERS, **GROUP)
    record = next(consumer)
    consumer.commit()
    consumer.close()
    return record.value


async def aiokafka():
    from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
    from aiokafka.admin import AIOKafkaAdminClient, NewTopic

    admin = AIOKafkaAdminClient(**SERVERS)
    await admin.start()
    await admin.create_topics([NewTopic(target, 3, 1)])
    await admin.close()
    async with AIOKafkaProducer(**SERVERS) as producer:
        await producer.send_and_wait(intake, b"hello", headers=HEADERS)
    async with AIOKafkaConsumer(target, **SERVERS, **GROUP) as consumer:
        record = await consumer.getone()
        await consumer.commit()
    return record.value


def librdkafka():
    from confluent_kafka import Consumer, Producer
    from confluent_kafka.admin import AdminClient, NewTopic

    def dotted(settings):
        return {key.replace("_", "."): value for key, value in settings.items()}

    admin = AdminClient(dotted(SERVERS))
    admin.create_topics([NewTopic(target, 3)])[target].result()
    producer = Producer(dotted(SERVERS))
    producer.produce(intake, b"hello", headers=HEADERS)
    producer.flush()
    consumer = Consumer(dotted(SERVERS | GROUP))
    consumer.subscribe([target])
    record = consumer.poll(60)
    consumer.commit(record, asynchronous=False)
    consumer.close()
    return record.value()


CLIENTS = {
    "kafka-python": kafka_python,
    "aiokafka": lambda: asyncio.run(aiokafka()),
    "librdkafka": librdkafka,
}
print(CLIENTS[client]().decode())
