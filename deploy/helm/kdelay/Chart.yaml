apiVersion: v2
name: kdelay
description: Delayed delivery for Apache Kafka
type: application
version: 0.2.0
appVersion: 0.2.0
