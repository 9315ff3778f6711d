"""Produces and checks records with confluent-kafka's serializers.

Usage: registry_client.py produce|check BROKERS REGISTRY_URL FORMAT=SOURCE:SINK...
"""

import json
import sys
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)

action, brokers, registry_url = sys.argv[1:4]
registry = SchemaRegistryClient({"url": registry_url})


def create_field(name, avro_type, logical_type=None, **attributes):
    if logical_type:
        avro_type = {"type": avro_type, "logicalType": logical_type, **attributes}
    return {"name": name, "type": avro_type}


def create_record_schema(name, fields, references=()):
    definition = {"type": "record", "name": name, "namespace": "shop", "fields": fields}
    return Schema(json.dumps(definition), "AVRO", list(references))


def build_avro_case():
    """Returns (serializer, value) pairs, the expected results and a deserializer."""
    fields = [
        create_field("id", "long"),
        create_field("amount", "bytes", "decimal", precision=30, scale=2),
        create_field("day", "int", "date"),
        create_field("cutoff", "int", "time-millis"),
        create_field("created", "long", "timestamp-micros"),
        create_field("token", "string", "uuid"),
        create_field("blob", "bytes"),
        create_field("measure", ["null", "double", "long"]),
        create_field("address", "shop.Address"),
    ]
    references = [SchemaReference("shop.Address", "address", 1)]
    old_schema = create_record_schema("Order", fields, references)
    new_fields = [*fields, {"name": "note", "type": ["null", "string"], "default": None}]
    new_schema = create_record_schema("Order", new_fields, references)
    if action == "produce":
        registry.register_schema(
            "address", create_record_schema("Address", [create_field("city", "string")])
        )
        result_fields = [*new_fields, create_field("status", "string")]
        registry.register_schema(
            "priced-value", create_record_schema("Priced", result_fields, references)
        )
    old_value = {
        "id": 2**63 - 1,
        "amount": Decimal("-1234567890123456789.10"),
        "day": date(2024, 2, 29),
        "cutoff": time(23, 59, 1, 5000),
        "created": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        "token": uuid.UUID(int=7),
        "blob": b"\x00\xff",
        "measure": 2.0,
        "address": {"city": "Zürich"},
    }
    new_value = {**old_value, "amount": Decimal("30.50"), "measure": None, "note": 'a "b"\n'}
    inputs = [
        (AvroSerializer(registry, old_schema), old_value),
        (AvroSerializer(registry, new_schema), new_value),
    ]
    return (
        inputs,
        [{"note": None, **value, "status": "priced"} for _, value in inputs],
        AvroDeserializer(registry),
    )


ORDER_DESCRIPTOR = """
name: "order.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Unused" }
message_type {
  name: "Order"
  field { name: "id" number: 1 type: TYPE_UINT64 label: LABEL_OPTIONAL }
  field { name: "line_counts" number: 2 type: TYPE_SINT32 label: LABEL_REPEATED }
  field { name: "created" number: 3 type: TYPE_MESSAGE
          type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
  field { name: "status" number: 4 type: TYPE_STRING label: LABEL_OPTIONAL }
}
"""


def build_protobuf_case():
    pool = descriptor_pool.Default()
    pool.AddSerializedFile(
        text_format.Parse(
            ORDER_DESCRIPTOR, descriptor_pb2.FileDescriptorProto()
        ).SerializeToString()
    )
    order_type = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    fields = {
        "id": 2**64 - 1,
        "line_counts": [-1, 0, 3],
        "created": timestamp_pb2.Timestamp(seconds=1700000000, nanos=1),
    }
    inputs = [(ProtobufSerializer(order_type, registry), order_type(**fields))]
    return inputs, [order_type(**fields, status="priced")], ProtobufDeserializer(order_type)


def build_json_case():
    schema = json.dumps(
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "Order",
            "type": "object",
            "properties": {"id": {"type": "integer"}, "status": {"type": "string"}},
            "additionalProperties": False,
        }
    )
    value = {"id": 2**63 - 1}
    return (
        [(JSONSerializer(schema, registry), value)],
        [{**value, "status": "priced"}],
        JSONDeserializer(None, schema_registry_client=registry),
    )


def produce_records(topic, inputs):
    producer = Producer({"bootstrap.servers": brokers})
    key_serializer = AvroSerializer(registry, '"string"')
    for serializer, value in inputs:
        # Framed, this key has 8 bytes, as a 64-bit integer does.
        key = key_serializer("k1", SerializationContext(topic, MessageField.KEY))
        producer.produce(
            topic, serializer(value, SerializationContext(topic, MessageField.VALUE)), key
        )
    assert producer.flush(30) == 0


def check_results(topic, expected, deserializer):
    consumer = Consumer(
        {"bootstrap.servers": brokers, "group.id": topic, "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = consumer.consume(len(expected), 30)
    actual = [
        deserializer(message.value(), SerializationContext(topic, MessageField.VALUE))
        for message in messages
    ]
    assert actual == expected, f"{topic} has {actual}; expected {expected}"
    keys = {
        AvroDeserializer(registry)(message.key(), SerializationContext(topic, MessageField.KEY))
        for message in messages
    }
    assert keys == {"k1"}, f"{topic} has the keys {keys}; expected k1"
    consumer.close()


for argument in sys.argv[4:]:
    format_name, topics = argument.split("=")
    source, sink = topics.split(":")
    case_inputs, results, result_deserializer = {
        "avro": build_avro_case,
        "protobuf": build_protobuf_case,
        "json": build_json_case,
    }[format_name]()
    if action == "produce":
        produce_records(source, case_inputs)
    else:
        check_results(sink, results, result_deserializer)
