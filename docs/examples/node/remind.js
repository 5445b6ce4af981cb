// Creates a target, schedules two reminders with KafkaJS, cancels one, and waits for the other.
//
//   npm install && node remind.js BROKERS INTAKE TARGET
const { Kafka, Partitioners, logLevel } = require("kafkajs");

const [brokers, intake, target] = process.argv.slice(2);
const kafka = new Kafka({ brokers: brokers.split(","), logLevel: logLevel.NOTHING });
// This partitioner puts a key where the Java client does.
const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });

/**
 * @param {string} id The key too, so that its requests share a partition and keep their order.
 * @param {string | null} value
 * @param {Record<string, string>} control Header values must be strings, numbers too.
 */
async function request(id, value, control) {
  const headers = { "delay-target": target, "delay-id": id, ...control };
  await producer.send({ topic: intake, messages: [{ key: id, value, headers }] });
}

async function main() {
  const admin = kafka.admin();
  await admin.createTopics({ topics: [{ topic: target, numPartitions: 3 }], waitForLeaders: false });
  await admin.disconnect();

  await producer.connect();
  await request("plants", "water the plants", { "delay-for": "1h" });
  await request("stretch", "stretch", { "delay-until": new Date(Date.now() + 2000).toISOString() });
  await request("plants", null, { "delay-op": "cancel" });
  await producer.disconnect();

  // KafkaJS reads only committed records by default.
  const consumer = kafka.consumer({ groupId: target, maxWaitTimeInMs: 500 });
  await consumer.subscribe({ topics: [target], fromBeginning: true });
  /** @type {import("kafkajs").KafkaMessage} */
  const delivery = await new Promise((resolve, reject) => {
    consumer.run({ eachMessage: async ({ message }) => resolve(message) }).catch(reject);
  });
  await consumer.disconnect();
  const due = new Date(Number(delivery.headers?.["delayed-due"]?.toString()));
  console.log(`due ${due.toISOString()}\n${delivery.value}`);
}

main();
