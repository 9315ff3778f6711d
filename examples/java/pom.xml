<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.weirbridge</groupId>
    <artifactId>weir-examples</artifactId>
    <version>0</version>
  </parent>
  <artifactId>forward</artifactId>

  <dependencies>
    <dependency>
      <groupId>io.weirbridge</groupId>
      <artifactId>weir-worker</artifactId>
      <version>0.1.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.20</version>
    </dependency>
  </dependencies>
</project>
