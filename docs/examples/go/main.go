// Creates a target with franz-go, schedules a message, moves it, and waits for its delivery.
//
//	go run . BROKERS INTAKE TARGET
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func header(key, value string) kgo.RecordHeader {
	return kgo.RecordHeader{Key: key, Value: []byte(value)}
}

// `kdelay serve` never creates a target.
func createTopic(ctx context.Context, client *kgo.Client, name string) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 3, ReplicationFactor: -1}}
	response, err := request.RequestWith(ctx, client)
	if err != nil || response.Topics[0].ErrorCode == kerr.TopicAlreadyExists.Code {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: go run . BROKERS INTAKE TARGET")
	}
	brokers, intake, target := os.Args[1], os.Args[2], os.Args[3]
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.ConsumerGroup(target),
		// The default would also show the deliveries of aborted transactions.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	if err := createTopic(ctx, client, target); err != nil {
		log.Fatal(err)
	}
	client.AddConsumeTopics(target)

	send := func(value []byte, headers ...kgo.RecordHeader) {
		headers = append(headers, header("delay-target", target), header("delay-id", "loan-7"))
		// The id is the key too, so that its requests share a partition and keep their order.
		request := &kgo.Record{Topic: intake, Key: []byte("loan-7"), Value: value, Headers: headers}
		if err := client.ProduceSync(ctx, request).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
	send([]byte(`{"loan":7}`), header("delay-for", (30*24*time.Hour).String()))
	// A reschedule keeps the payload.
	soon := time.Now().Add(2 * time.Second).Format(time.RFC3339Nano)
	send(nil, header("delay-op", "reschedule"), header("delay-until", soon))

	fetches := client.PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		log.Fatal(err)
	}
	fetches.EachRecord(func(delivery *kgo.Record) { fmt.Println(string(delivery.Value)) })
}
