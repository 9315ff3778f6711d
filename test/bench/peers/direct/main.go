// Command direct is the baseline for a handler: SLOTS goroutines post VALUE to SERVICE with
// net/http, without Kafka. It runs until it is killed.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
)

func main() {
	slots, err := strconv.Atoi(os.Getenv("SLOTS"))
	if err != nil {
		log.Fatal("parse SLOTS: ", err)
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: slots}}
	failures := make(chan error)
	for range slots {
		go func() { failures <- postUntilError(client, os.Getenv("SERVICE"), os.Getenv("VALUE")) }()
	}
	log.Fatal(<-failures)
}

func postUntilError(client *http.Client, url, value string) error {
	for {
		response, err := client.Post(url, "application/octet-stream", strings.NewReader(value))
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
		if err != nil {
			return err
		}
	}
}
