package io.weirbridge.worker;

/** A Kafka header. Names may repeat, and the value may be null. */
public record Header(String name, byte[] value) {}
